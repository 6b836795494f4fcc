// The attributes that convolutions and pools share.
#pragma once

#include <string_view>

#include "onnx/node.h"

namespace ingot::onnx {

/// A sliding window over the spatial axes of an input, and the output that it gives.
struct Sliding {
  graph::Window window;  ///< Its sizes are right only where `kernel` is constant.
  Dims kernel;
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

/// Which windows there are at the end of an axis.
enum class Fit : std::uint8_t {
  kWhole,      ///< Those that lie within the padding, of which there must be one.
  kRoundDown,  ///< Those too, but a first one may overhang by less than a stride.
  kRoundUp,    ///< Also a last one that overhangs.
};

/// Applies strides, dilations, pads and auto_pad to the spatial extents `image`.
Sliding slide(Node& node, const Dims& image, const Dims& kernel, Fit fit);
/// The same for `x`, which is [n, c, spatial...], with Fit::kRoundUp or else Fit::kWhole.
Sliding slide(Node& node, Expr x, const Integers& kernel, bool round_up);

/// Each window of `x`, reduced to one element.
Expr pooled(Expr x, Fn combine, const Sliding& sliding);

/// Where on a spatial axis each tap of each window lies, as [taps, windows].
Expr tap_positions(Node& node, const Sliding& sliding, int axis);
/// Likewise, the row-major number of the pixel, or the count of pixels for a tap outside `image`.
Expr tap_pixels(Node& node, const Sliding& sliding, const Dims& image);

}  // namespace ingot::onnx
