# The server inside another program, with the flags of `ingot serve`.
add_library(ingot_embedded SHARED
  answer_queue.cpp embedded_server.cpp function_backend.cpp model_source.cpp server.cpp)
ingot_export_headers(ingot_embedded embedded)
target_link_libraries(ingot_embedded
  PUBLIC ingot_server
  PRIVATE ingot_cli_serve nlohmann_json::nlohmann_json)
target_link_options(ingot_embedded PRIVATE
  LINKER:--no-undefined LINKER:-z,nodelete LINKER:-Bsymbolic-functions LINKER:--exclude-libs=ALL
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/engine/exports.map")
ingot_package(ingot_embedded AS server)

ingot_test(embedded SOURCES server_test.cpp LINK ingot_embedded)
