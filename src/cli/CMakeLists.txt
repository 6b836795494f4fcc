find_package(CLI11 REQUIRED)

# What `ingot` and `ingot-serve` share.
add_library(ingot_cli_flags STATIC compile_flags.cpp flag_values.cpp printable.cpp program.cpp)
ingot_export_headers(ingot_cli_flags cli)
target_link_libraries(ingot_cli_flags PUBLIC ingot CLI11::CLI11 PRIVATE nlohmann_json::nlohmann_json)

add_executable(ingot_cli bench.cpp cache.cpp inputs.cpp inspect.cpp main.cpp run.cpp)
target_sources(ingot_cli PRIVATE
  profile/charts.cpp profile/command.cpp profile/figures.cpp profile/page.cpp profile/roofline.cpp
  profile/table.cpp profile/trace.cpp profile/workload.cpp)
# It measures the machine, whatever the build's type.
set_source_files_properties(profile/roofline.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast;-fno-sanitize=all")
target_link_libraries(ingot_cli PRIVATE ingot_cli_flags nlohmann_json::nlohmann_json)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
ingot_package(ingot_cli)

add_executable(ingot-serve serve.cpp)
target_link_libraries(ingot-serve PRIVATE ingot_cli_flags ingot_server nlohmann_json::nlohmann_json)
ingot_package(ingot-serve)

# None of these is hot, and optimising CLI11 and nlohmann-json would double the build time.
target_compile_options(ingot_cli_flags PRIVATE -O0)
set_source_files_properties(cache.cpp inspect.cpp main.cpp profile/charts.cpp
  profile/page.cpp profile/table.cpp profile/trace.cpp profile/workload.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(ingot-serve PRIVATE -O0)
