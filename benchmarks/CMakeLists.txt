find_package(Boost 1.81 REQUIRED CONFIG)

add_executable(bare-server EXCLUDE_FROM_ALL bare_server.cpp)
target_link_libraries(bare-server PRIVATE Boost::headers)
