// The attributes that convolutions and pools share.
#pragma once

#include <string_view>

#include "onnx/node.h"

namespace ingot::onnx {

/// A sliding window over the spatial axes of an input, and the output that it gives.
struct Sliding {
  graph::Window window;
  Dims pads_after;
  Dims spatial;
  bool may_overhang = false;  ///< Whether a window can reach beyond the padding.
};

/// Keeps the products of a window's attributes far from overflow.
inline constexpr std::int64_t kMaxWindowAttribute = std::int64_t{1} << 20;

/// A list of `count` numbers, none below `least`, which is also their default.
Integers window_list(Node& node, std::string_view name, std::size_t count, std::int64_t least);
std::string_view auto_pad(Node& node);
/// The attribute "pads": those before each of the spatial axes, then those after.
Integers explicit_pads(Node& node, std::size_t spatial_rank);

/// Applies strides, dilations, pads and auto_pad to `x`, which is [n, c, spatial...].
/// With `round_up`, a last window that overhangs the padding counts.
Sliding slide(Node& node, Expr x, const Integers& kernel, bool round_up);

}  // namespace ingot::onnx
