ingot_library(core SOURCES
  compile_protocol.cpp device.cpp dtype.cpp edit_distance.cpp error.cpp gpu_code.cpp log.cpp
  switches.cpp target.cpp target_table.cpp tensor.cpp utf8.cpp)
target_link_libraries(ingot_core PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json spdlog::spdlog)
