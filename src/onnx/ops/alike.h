#pragma once

#include "onnx/node.h"

namespace ingot::onnx {

/// Tensors that an operator mixes or compares. If they hold codes, as strings and the narrow types
/// do, a code means the same in each, and equal strings have equal codes.
struct Alike {
  std::vector<Expr> tensors;
  std::shared_ptr<const Object> meaning;  ///< Null for plain numbers.

  /// A result that is made of their elements.
  [[nodiscard]] Datum with_meaning(Expr result) const { return {result.value(), meaning}; }
};

/// The node's inputs at `indices`. With `zero_is_empty`, the code 0 is the empty string.
Alike alike_inputs(Node& node, const std::vector<int>& indices, bool zero_is_empty = false);

}  // namespace ingot::onnx
