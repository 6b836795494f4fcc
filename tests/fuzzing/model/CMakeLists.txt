# The readers of models and of the files that a model runs on.
ingot_fuzzer(executable LINK ingot_runtime)
ingot_fuzzer(npy LINK ingot_runtime)
ingot_fuzzer(onnx SOURCES onnx/mutator.cpp LINK ingot_onnx ingot_onnx_proto)

if(INGOT_FUZZ)
  # Instrumented, xxHash would take nearly all of fuzz-executable's time.
  set_property(SOURCE "${PROJECT_SOURCE_DIR}/src/runtime/checksum_avx2.cpp"
               TARGET_DIRECTORY ingot_runtime APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()
