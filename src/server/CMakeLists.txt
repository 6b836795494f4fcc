find_package(Boost 1.81 REQUIRED CONFIG)
find_package(simdjson REQUIRED)
find_package(Threads REQUIRED)

# A library of its own, so that programs that only compile or run a model do not load it.
add_library(ingot_server SHARED
  backends/compiled_backend.cpp
  http/connection.cpp
  http/http_server.cpp
  http/message.cpp
  http/routes.cpp
  http/wire.cpp
  protocol/json_documents.cpp
  protocol/json_element.cpp
  protocol/json_reader.cpp
  protocol/json_request.cpp
  protocol/json_response.cpp
  protocol/request_builder.cpp
  repository/compiled_model.cpp
  repository/repository.cpp
  request.cpp
  scheduling/dynamic_batcher.cpp
  scheduling/split_request.cpp
  scheduling/workers.cpp
  server.cpp)
ingot_export_headers(ingot_server server)
target_link_libraries(ingot_server
  PUBLIC ingot
  PRIVATE Boost::headers nlohmann_json::nlohmann_json simdjson::simdjson Threads::Threads)
target_compile_options(ingot_server PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(ingot_server PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/engine/exports.map")
ingot_package(ingot_server)

ingot_test(server
  SOURCES batcher_test.cpp codec_test.cpp http_test.cpp
  LINK ingot_server)
