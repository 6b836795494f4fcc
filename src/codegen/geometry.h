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
};

}  // namespace ingot::codegen
