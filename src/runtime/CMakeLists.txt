# First, as the tests are ordinary C++ and the settings below apply to what follows them.
ingot_test(runtime LINK ingot_runtime SOURCES
  call_test.cpp checkpoint_test.cpp cpu_budget_test.cpp fake_file.cpp fake_training.cpp
  guard_pages_test.cpp lockstep_test.cpp open_test.cpp pipeline_test.cpp pool_test.cpp
  trainer_test.cpp)
if(TARGET runtime_test)
  # trainer_test.cpp counts allocations.
  target_link_options(runtime_test PRIVATE LINKER:--wrap=calloc,--wrap=posix_memalign)
endif()

# Linking as C, without libstdc++, proves that nothing here needs it.
add_compile_options(-fno-exceptions -fno-rtti -ffunction-sections -fdata-sections)
# Lets ingot_run inline the checks that it shares with the trainer.
add_compile_options(-fno-semantic-interposition)
add_compile_definitions(_FILE_OFFSET_BITS=64)
add_link_options(LINKER:--gc-sections LINKER:--no-undefined)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")

ingot_library(runtime SOURCES
  atomic_write.cpp buffer.cpp call.cpp checksum.cpp container.cpp cpu.cpp cpu_budget.cpp dtype.cpp
  executable.cpp fiber.cpp guard_pages.cpp host_math.cpp lockstep.cpp pool.cpp
  status.cpp threads.cpp variant_choice.cpp workspace.cpp
  cuda/blas.cpp cuda/blocks.cpp cuda/dnn.cpp cuda/dnn_descriptor.cpp cuda/dnn_graph.cpp
  cuda/driver.cpp cuda/gpu_call.cpp cuda/graphs.cpp cuda/library.cpp cuda/memory.cpp
  cuda/product.cpp cuda/program.cpp cuda/stream.cpp cuda/transfers.cpp
  training/checkpoint.cpp training/gradients.cpp training/pipeline.cpp training/plan.cpp
  training/state.cpp training/step.cpp training/trainer.cpp
  tool/npy.cpp tool/tensor_files.cpp tool/unicode.cpp tool/values.cpp)
target_link_libraries(ingot_runtime PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})
if(CMAKE_CROSSCOMPILING)
  # This machine's copy of that one header will do, but not the others in its folder.
  configure_file("${INGOT_XXHASH_HEADER}" "${PROJECT_BINARY_DIR}/headers/runtime/xxhash.h" COPYONLY)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_sources(ingot_runtime PRIVATE checksum_avx2.cpp)
  set_source_files_properties(checksum_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-O3")
endif()

# libingot_runtime.so: <ingot/runtime.h>, <ingot/trainer.h> and nothing else. It is never unloaded,
# as the pool's threads run its code.
add_library(ingot_runtime_shared SHARED $<TARGET_OBJECTS:ingot_runtime>)
target_include_directories(ingot_runtime_shared INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_link_libraries(ingot_runtime_shared PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ingot_runtime_shared PRIVATE LINKER:-z,nodelete
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(ingot_runtime_shared PROPERTIES OUTPUT_NAME ingot_runtime LINKER_LANGUAGE C)
ingot_package(ingot_runtime_shared AS runtime)

add_executable(ingot-run tool/main.cpp tool/train.cpp)
target_compile_definitions(ingot-run PRIVATE INGOT_VERSION="${PROJECT_VERSION}")
target_link_libraries(ingot-run PRIVATE ingot_runtime)
set_target_properties(ingot-run PROPERTIES LINKER_LANGUAGE C)
ingot_package(ingot-run)
