# libingot holds the process's only copy of core and of the runtime, and so of the log and the pool.
# Link it instead of their archives. It is never unloaded, as the pool's threads run its code.
add_library(ingot SHARED
  cache.cpp child_process.cpp compile.cpp compiler_process.cpp devices.cpp digest.cpp executable.cpp file.cpp
  formula.cpp gpu_sharing.cpp package.cpp profile.cpp progress_bar.cpp source.cpp targets.cpp
  $<TARGET_OBJECTS:ingot_core> $<TARGET_OBJECTS:ingot_runtime>)
target_sources(ingot PRIVATE
  data_flow.cpp merged_weights.cpp save_model.cpp session.cpp session_state.cpp trainer.cpp
  training_checks.cpp training_session.cpp step/array_step.cpp step/batch_runner.cpp
  step/callback_step.cpp step/checks.cpp step/compute_thread.cpp step/lanes.cpp step/sum.cpp)
foreach(folder core runtime engine)
  ingot_export_headers(ingot ${folder})
endforeach()
set_source_files_properties(package.cpp PROPERTIES
  COMPILE_DEFINITIONS INGOT_VERSION="${PROJECT_VERSION}")
target_link_libraries(ingot PUBLIC $<BUILD_INTERFACE:fmt::fmt> PRIVATE ingot_onnx_reader)
target_link_libraries(ingot PRIVATE nlohmann_json::nlohmann_json)
target_link_options(ingot PRIVATE
  LINKER:--no-undefined LINKER:-z,nodelete LINKER:-Bsymbolic-functions
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_sources(ingot PRIVATE
  cache_folder.cpp compiler_build.cpp model_fingerprint.cpp session_build.cpp session_record.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(ingot PRIVATE digest_avx2.cpp)
  set_source_files_properties(digest_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
endif()
# The builder and save_model learn types from the importer, which stays hidden.
target_link_libraries(ingot PRIVATE ingot_onnx_builder ingot_onnx_serving)
target_link_options(ingot PRIVATE LINKER:--exclude-libs=libingot_onnx.a:libingot_graph.a)
target_compile_features(ingot INTERFACE cxx_std_20)
ingot_package(ingot AS ingot)
# Where pip puts NVIDIA's libraries, which the runtime opens by name.
foreach(folder cu13 cublas cudnn)
  set_property(TARGET ingot APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../../nvidia/${folder}/lib")
endforeach()

ingot_test(sessions SOURCES session_test.cpp training_session_test.cpp LINK ingot)
