// Finds elements in a list that is known when the model is compiled.
#pragma once

#include "onnx/node.h"

namespace ingot::onnx {

/// Which one is found of a key that is listed more than once.
enum class Repeats : std::uint8_t { kFirst, kLast };

/// For each element of `x`, which is int64, its position in `keys`, or their number if it is none
/// of them. The time that this takes grows with the logarithm of that number.
Expr positions_in(const Node& node, const Integers& keys, Expr x, Repeats repeats);

/// Likewise for input 0, which must be a tensor of strings.
Expr positions_of_strings(Node& node, const Strings& keys, Repeats repeats);

}  // namespace ingot::onnx
