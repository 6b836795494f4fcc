#pragma once

namespace ingot::codegen {

/// All that kernels know of a processor.
struct Geometry {
  int vector_bytes;
  int vector_registers;
  bool fused_multiply_add;
  int level2_bytes;  ///< One core's share.
  /// How many products of narrow integers one instruction adds to a lane: 4 of bytes, 2 of int16.
  int dot_product_terms;
  /// Whether instructions stay in the order that the kernel gives them, as LLVM's schedulers for
  /// ARM would spill a full tile. The kernel then loads early itself, for cores that run in order.
  bool source_order;
};

}  // namespace ingot::codegen
