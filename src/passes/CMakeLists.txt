ingot_library(passes USES graph SOURCES
  chain_convolutions.cpp kernel_edits.cpp
  fuse_attention.cpp hoist_slices.cpp merge_projections.cpp raise_gelu.cpp
  decompose.cpp fold_constants.cpp form_kernels.cpp fuse_epilogues.cpp kernel_writer.cpp
  lower_maps.cpp lower_orderings.cpp lower_products.cpp lower_reductions.cpp lower_trees.cpp
  merge_axes.cpp move_scales.cpp move_zero_points.cpp skip_codes.cpp narrow_weights.cpp narrowed_sizes.cpp pipeline.cpp
  plan_memory.cpp raise_composites.cpp raise_softmax.cpp reduce_strength.cpp remove_dead_code.cpp
  regular_gather.cpp row_independence.cpp
  gpu/fit_libraries.cpp gpu/product_edits.cpp gpu/store_halves.cpp gpu/widen_weights.cpp
  gradients/activity.cpp gradients/control_flow.cpp gradients/convolution.cpp
  gradients/differentiate.cpp gradients/elementwise.cpp gradients/formulas.cpp
  gradients/indexing.cpp gradients/kinks.cpp gradients/matmul.cpp gradients/pooling.cpp
  gradients/reductions.cpp gradients/rules.cpp gradients/tape.cpp gradients/views.cpp
  gradients/windows.cpp
  training/cuts.cpp training/random_numbers.cpp training/recompute.cpp training/split.cpp
  training/update.cpp)
