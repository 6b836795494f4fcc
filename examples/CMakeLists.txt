add_executable(streaming streaming.cpp)
target_link_libraries(streaming PRIVATE ingot)
