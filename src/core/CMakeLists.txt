find_package(spdlog REQUIRED)

ingot_library(core SOURCES
  compile_protocol.cpp dtype.cpp error.cpp log.cpp switches.cpp tensor.cpp utf8.cpp)
target_link_libraries(ingot_core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)
