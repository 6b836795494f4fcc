# What `ingot` and `ingot-serve` share.
add_library(ingot_cli_flags STATIC
  compile_flags.cpp conversion.cpp flag_values.cpp interpreter.cpp model_file.cpp printable.cpp
  program.cpp)
ingot_export_headers(ingot_cli_flags cli)
target_link_libraries(ingot_cli_flags PUBLIC ingot CLI11::CLI11 PRIVATE nlohmann_json::nlohmann_json)

add_executable(ingot_cli
  bench.cpp cache.cpp check.cpp inputs.cpp inspect.cpp main.cpp run.cpp targets.cpp)
target_sources(ingot_cli PRIVATE
  profile/charts.cpp profile/command.cpp profile/figures.cpp profile/page.cpp profile/roofline.cpp
  profile/table.cpp profile/trace.cpp profile/workload.cpp)
# It measures the machine, whatever the build's type.
set_source_files_properties(profile/roofline.cpp PROPERTIES
  COMPILE_OPTIONS "-O2;-ffp-contract=fast;-fno-sanitize=all")
target_link_libraries(ingot_cli PRIVATE ingot_cli_flags nlohmann_json::nlohmann_json)
set_target_properties(ingot_cli PROPERTIES OUTPUT_NAME ingot)
ingot_package(ingot_cli)

add_library(ingot_cli_serve STATIC
  serve/access_token.cpp serve/command.cpp serve/flags.cpp serve/report.cpp serve/sagemaker.cpp
  serve/flag_declarations.cpp serve/startup.cpp serve/triton_settings.cpp)
target_link_libraries(ingot_cli_serve PUBLIC ingot_cli_flags ingot_server)
add_executable(ingot-serve serve/main.cpp)
target_link_libraries(ingot-serve PRIVATE ingot_cli_serve)
ingot_package(ingot-serve)

if(INGOT_BUILD_TESTS)
  add_executable(probe-server "${PROJECT_SOURCE_DIR}/tests/server/probe_server.cpp")
  target_link_libraries(probe-server PRIVATE ingot_cli_serve)
  target_compile_options(probe-server PRIVATE -O0)
  set_target_properties(probe-server PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
endif()

# None of these is hot, and optimising CLI11 and nlohmann-json would double the build time.
target_compile_options(ingot_cli_flags PRIVATE -O0)
set_source_files_properties(cache.cpp check.cpp inspect.cpp main.cpp profile/charts.cpp
  profile/page.cpp profile/table.cpp profile/trace.cpp profile/workload.cpp targets.cpp
  PROPERTIES COMPILE_OPTIONS -O0)
target_compile_options(ingot_cli_serve PRIVATE -O0)
