ingot_library(core SOURCES compile_protocol.cpp dtype.cpp error.cpp tensor.cpp)
target_link_libraries(ingot_core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
