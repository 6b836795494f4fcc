# The server's parsers.
set(generated "${PROJECT_BINARY_DIR}/src/server/generated")

add_library(fuzz_server STATIC fixture.cpp)
target_include_directories(fuzz_server PUBLIC . "${PROJECT_SOURCE_DIR}/tests/server")
target_include_directories(fuzz_server SYSTEM PUBLIC "${generated}")
target_link_libraries(fuzz_server PUBLIC protobuf::libprotobuf)
add_dependencies(fuzz_server ingot_server_schemas)

if(INGOT_FUZZ)
  # The whole server would take far longer to build. The linker drops the functions that no
  # target reaches, and with them their need for the rest.
  set(parsers
    backends/named_outputs backends/python/arena backends/python/frame backends/python/frame_reader
    backends/python/frame_writer backends/python/link backends/python/loans backends/python/message
    backends/python/nested_calls backends/python/open_jobs backends/python/queries
    config/complete config/config config/findings config/instance_groups config/model_files
    config/parse config/policies config/print config/signature config/support config/validate
    grpc/field_limit grpc/infer_codec
    http/json/documents http/json/element http/json/generate http/json/reader http/json/request
    http/json/response http/sagemaker/arrays http/sagemaker/csv http/sagemaker/csv_reader
    http/sagemaker/invocation http/sagemaker/media_types http/sagemaker/npy
    http/sagemaker/plain_json observability/custom_metrics protocol/call protocol/classification
    protocol/packing protocol/reply protocol/request_builder protocol/shared_memory)
  # These parse nothing, and so need not guide libFuzzer.
  set(others
    ../engine/child_process ../engine/devices ../engine/file ../engine/gpu_sharing
    ../engine/package backends/python/peer backends/python/poller backends/python/process_group
    config/schema grpc/call http/message infer observability/machine observability/statistics
    observability/trace observability/trace_file observability/trace_record placement
    protocol/byte_budget protocol/service protocol/slow_readers repository/repository request
    scheduling/load_waits scheduling/timer scheduling/wait_graph)
  foreach(list parsers others)
    list(TRANSFORM ${list} REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/server/\\0.cpp")
  endforeach()
  set(messages "${generated}/grpc_service.pb.cc" "${generated}/model_config.pb.cc")
  set_source_files_properties(${messages} PROPERTIES GENERATED ON)
  set_source_files_properties(${others} PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=undefined,fuzzer-no-link)
  set_source_files_properties("${PROJECT_SOURCE_DIR}/src/engine/package.cpp" PROPERTIES
    COMPILE_DEFINITIONS INGOT_VERSION="${PROJECT_VERSION}")
  target_sources(fuzz_server PRIVATE ${parsers} ${others} ${messages} idle_manager.cpp)

  target_include_directories(fuzz_server PUBLIC "${PROJECT_BINARY_DIR}/headers/engine"
                                                "${PROJECT_BINARY_DIR}/headers/server")
  # With sanitizers, the optimiser takes longer than a run.
  target_compile_options(fuzz_server PUBLIC -O0 -ffunction-sections)
  target_link_options(fuzz_server PUBLIC LINKER:--gc-sections LINKER:-z,start-stop-gc)
  target_link_libraries(fuzz_server
    PUBLIC ingot_core ingot_runtime
    PRIVATE Boost::headers nlohmann_json::nlohmann_json simdjson::simdjson
            $<LINK_ONLY:PkgConfig::PROMETHEUS> $<LINK_ONLY:PkgConfig::RE2>)
else()
  # The library hides its messages' classes, so the targets link to the same objects again.
  target_link_libraries(fuzz_server PUBLIC ingot_server
    "$<FILTER:$<TARGET_OBJECTS:ingot_server>,INCLUDE,\\.pb\\.cc>")
  target_compile_options(fuzz_server PRIVATE -O0)
  # Compiled but not linked, so that a change to ModelManager breaks this build too.
  add_library(fuzz_idle_manager OBJECT idle_manager.cpp)
  target_link_libraries(fuzz_idle_manager PRIVATE ingot_server)
  target_compile_options(fuzz_idle_manager PRIVATE -O0)
endif()

ingot_fuzzer(config LINK fuzz_server)
ingot_fuzzer(csv LINK fuzz_server)
ingot_fuzzer(infer LINK fuzz_server)
ingot_fuzzer(worker LINK fuzz_server)
