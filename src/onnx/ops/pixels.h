// Reading an image at coordinates that the data decides.
#pragma once

#include <vector>

#include "onnx/expr.h"

namespace ingot::onnx {

/// The pixels that each of many points reads on one axis. The taps are on the first axis, and the
/// points on the others.
struct Taps {
  Expr positions;               ///< Whole numbers. One outside the image, or NaN, reads as zero.
  std::optional<Expr> weights;  ///< Of the same shape.
};

/// The one, two or four pixels around each coordinate.
Taps nearest_taps(Expr coordinates);
Taps linear_taps(Expr coordinates);
Taps cubic_taps(Expr coordinates, double a);

/// Keys' cubic filter, at a distance of at most 2.
Expr cubic_weight(Expr distance, double a);

/// Images laid out so that a pixel's channels can be read together.
class Pixels {
 public:
  /// `images` is [n, channels, spatial...].
  explicit Pixels(Expr images);

  /// Reads every combination of one tap from each spatial axis, times the product of their weights.
  /// The axes' points broadcast with each other. The first axis of the points runs over the images,
  /// unless `image` gives the number of one for each position on it.
  /// The result is [combinations, points..., channels], built where `axes` were.
  [[nodiscard]] Expr read(const std::vector<Taps>& axes, std::optional<Expr> image = {}) const;

 private:
  Dims spatial_;
  Expr table_;  // [n, pixels + 1, channels]; the last pixel is zero.
};

/// Combines what Pixels::read gave, into [points..., channels].
inline Expr over_taps(Fn combine, Expr taps) { return taps.reduce(combine, {0}).squeeze({0}); }

/// Between [n, spatial..., channels] and [n, channels, spatial...].
inline Expr channels_first(Expr x) {
  return x.transpose(joined({0, x.rank() - 1}, axis_range(1, x.rank() - 1)));
}

inline Expr channels_last(Expr x) {
  return x.transpose(joined(joined({0}, axis_range(2, x.rank())), {1}));
}

/// The float dtype that holds enough of `dtype`'s digits to interpolate in.
DType interpolation_dtype(DType dtype);

}  // namespace ingot::onnx
