# A library of its own, so that programs that only compile or run a model do not load it.
add_library(ingot_server SHARED infer.cpp placement.cpp request.cpp server.cpp)

function(server_sources folder)
  list(TRANSFORM ARGN PREPEND ${folder}/)
  target_sources(ingot_server PRIVATE ${ARGN})
endfunction()
server_sources(backends
  compiled_backend.cpp identity_backend.cpp named_outputs.cpp work_estimate.cpp)
server_sources(backends/python
  arena.cpp environment.cpp frame.cpp frame_reader.cpp frame_writer.cpp instance.cpp link.cpp
  live_sequences.cpp loans.cpp message.cpp nested_calls.cpp open_jobs.cpp peer.cpp poller.cpp
  process_group.cpp python_backend.cpp queries.cpp settings.cpp unpacked_archive.cpp)
server_sources(config
  complete.cpp config.cpp findings.cpp instance_groups.cpp model_files.cpp parse.cpp policies.cpp
  print.cpp schema.cpp signature.cpp support.cpp validate.cpp)
server_sources(grpc
  call.cpp call_loop.cpp field_limit.cpp generic_call.cpp grpc_server.cpp health.cpp
  infer_codec.cpp inference.cpp management.cpp methods.cpp open_sockets.cpp)
server_sources(http
  connection.cpp event_buffer.cpp http_server.cpp message.cpp request_body.cpp
  routes.cpp tls.cpp wire.cpp)
server_sources(http/console figures.cpp files.cpp)
server_sources(http/handlers
  inference.cpp metadata.cpp monitoring.cpp repository.cpp sagemaker.cpp shared_memory.cpp)
server_sources(http/json
  control.cpp documents.cpp element.cpp generate.cpp reader.cpp request.cpp response.cpp)
server_sources(http/sagemaker
  arrays.cpp csv.cpp csv_reader.cpp endpoint.cpp invocation.cpp media_types.cpp npy.cpp
  plain_json.cpp)
server_sources(observability
  custom_metrics.cpp kernel_sampler.cpp log_settings.cpp machine.cpp metrics.cpp statistics.cpp
  trace.cpp trace_file.cpp trace_record.cpp)
server_sources(protocol
  acceptor.cpp access.cpp byte_budget.cpp call.cpp classification.cpp compression.cpp
  header_filter.cpp packing.cpp port.cpp reply.cpp request_builder.cpp service.cpp
  shared_memory.cpp slow_readers.cpp)
server_sources(repository
  binding.cpp compiled_model.cpp deployment.cpp fallback.cpp hosted_model.cpp life_cycle.cpp
  listing.cpp loader.cpp model_manager.cpp poll_plan.cpp ragged.cpp repository.cpp reshape.cpp
  step_graph.cpp uploaded_folder.cpp warm_up.cpp)
server_sources(scheduling
  batch_queue.cpp dynamic_batcher.cpp ensemble.cpp ensemble_binding.cpp ensemble_plan.cpp
  ensemble_run.cpp host.cpp hosts.cpp load_waits.cpp
  response_cache.cpp response_cache_key.cpp response_order.cpp sequence_batcher.cpp
  sequence_request.cpp split_request.cpp strand.cpp timer.cpp turn.cpp wait_graph.cpp workers.cpp)

ingot_export_headers(ingot_server server)
target_link_libraries(ingot_server
  PUBLIC ingot
  PRIVATE Boost::headers nlohmann_json::nlohmann_json OpenSSL::SSL PkgConfig::GRPC
          PkgConfig::PROMETHEUS PkgConfig::RE2 protobuf::libprotobuf simdjson::simdjson
          Threads::Threads ZLIB::ZLIB)
target_compile_options(ingot_server PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(ingot_server PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/engine/exports.map")
ingot_package(ingot_server AS _server)
# Asio's fences, which TSan cannot follow, only repeat what its mutexes ensure.
if(INGOT_SANITIZE STREQUAL thread)
  set_source_files_properties(http/connection.cpp http/http_server.cpp http/tls.cpp
    PROPERTIES COMPILE_OPTIONS -Wno-tsan)
endif()

# Messages are generated for protobuf's lite runtime, which registers nothing in the process. The
# schemas' descriptors are kept as bytes, for pools of our own and for the tests.
set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
set(schemas proto/grpc_service.proto proto/health.proto proto/model_config.proto)
foreach(schema IN LISTS schemas)
  cmake_path(GET schema STEM name)
  set(outputs "${generated}/${name}.pb.cc" "${generated}/${name}.pb.h")
  add_custom_command(
    OUTPUT ${outputs} "${generated}/${name}.descriptors"
    COMMAND protobuf::protoc "--cpp_out=lite:${generated}" "-I${CMAKE_CURRENT_SOURCE_DIR}/proto"
            "--descriptor_set_out=${generated}/${name}.descriptors" --include_imports ${name}.proto
    DEPENDS ${schemas})
  list(APPEND generated_sources ${outputs})
endforeach()
foreach(name grpc_service model_config)
  set(descriptors "${generated}/${name}.descriptors")
  add_custom_command(
    OUTPUT "${descriptors}.inc"
    COMMAND "${Python_EXECUTABLE}" -c
      "import sys; print(*open(sys.argv[1], 'rb').read(), sep=',', file=open(sys.argv[2], 'w'))"
      "${descriptors}" "${descriptors}.inc"
    DEPENDS "${descriptors}"
    VERBATIM)
  list(APPEND generated_sources "${descriptors}.inc")
endforeach()
set(console_files
  access.js activity.js api.js chart.js console.css curl.js dashboard.js dom.js format.js icon.svg
  index.html main.js model.js overview.js profile.js request.js tensors.js)
list(TRANSFORM console_files PREPEND http/console/page/)
list(APPEND console_files http/console/openapi.json)
add_custom_command(
  OUTPUT "${generated}/console_files.inc"
  COMMAND "${Python_EXECUTABLE}" http/console/embed.py "${generated}/console_files.inc"
          "${PROJECT_VERSION}" ${console_files}
  DEPENDS http/console/embed.py ${console_files}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  VERBATIM)
list(APPEND generated_sources "${generated}/console_files.inc")
# A target of their own, or they and all the server's objects would wait for libingot to link.
add_custom_target(ingot_server_schemas DEPENDS ${generated_sources})
add_dependencies(ingot_server ingot_server_schemas)
target_sources(ingot_server PRIVATE ${generated_sources})
target_include_directories(ingot_server SYSTEM PRIVATE "${generated}")

ingot_test(server LINK ingot_server SOURCES
  access_test.cpp batch_policy_test.cpp batcher_test.cpp classification_test.cpp codec_test.cpp
  ensemble_test.cpp http_test.cpp identity_backend_test.cpp mixed_load_test.cpp
  model_manager_test.cpp repository_rules_test.cpp repository_test.cpp request_builder_test.cpp
  response_cache_test.cpp routes_test.cpp sequence_batcher_test.cpp statistics_test.cpp
  added_models_test.cpp hosting_test.cpp
  call_test.cpp custom_metrics_test.cpp named_outputs_test.cpp output_memory_test.cpp
  turn_test.cpp wait_graph_test.cpp workers_test.cpp
  worker_frames_test.cpp worker_memory_test.cpp)
