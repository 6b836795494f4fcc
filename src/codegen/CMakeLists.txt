ingot_library(codegen USES graph SOURCES
  kernels/attention.cpp kernels/attention_by_rows.cpp kernels/attention_head.cpp
  kernels/attention_in_tiles.cpp kernels/attention_weights.cpp shuffle.cpp
  control_flow.cpp frame.cpp functions.cpp generate.cpp host.cpp kernel_context.cpp kernel_set.cpp
  lang_arithmetic.cpp lang_control.cpp lang_dot.cpp lang_memory.cpp link.cpp program.cpp symbols.cpp
  arm_helpers.cpp back_end.cpp machine.cpp tensor_memory.cpp vector_math.cpp weights.cpp
  gpu/attention.cpp gpu/attention_in_floats.cpp gpu/attention_in_halves.cpp gpu/tensor_cores.cpp
  gpu/gemm.cpp gpu/group.cpp gpu/kernels.cpp gpu/library_call.cpp gpu/map.cpp
  gpu/reduce.cpp gpu/rows.cpp gpu/services.cpp gpu/thread.cpp gpu/tiles.cpp gpu/vectors.cpp
  gpu/wide_math.cpp gpu/window.cpp
  kernels/body.cpp kernels/channelwise.cpp kernels/conv.cpp kernels/gemm.cpp kernels/loops.cpp
  kernels/left_rows.cpp kernels/panels.cpp
  kernels/map.cpp kernels/matmul.cpp kernels/ordered.cpp kernels/reduce.cpp
  kernels/random.cpp kernels/register_tile.cpp kernels/rows.cpp kernels/sort.cpp
  kernels/tiling.cpp kernels/trees.cpp kernels/winograd.cpp kernels/winograd_points.cpp
  kernels/chain.cpp kernels/paired_tile.cpp kernels/transpose.cpp kernels/window_row.cpp)
target_include_directories(ingot_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(ingot_codegen PRIVATE ${LLD_ELF} ${LLD_COMMON} LLVM ZLIB::ZLIB ${ZSTD})
