#pragma once

#include "onnx/expr.h"

namespace ingot::onnx {

/// The first `bins` sums of the discrete Fourier transform of each row, not divided by its length.
/// `x` is [rows, 1 or 2, length], with a plane of real parts and maybe one of imaginary parts, and
/// the length is positive. The result is [rows, 2, bins], in float32 or float64.
Expr fourier_sums(Expr x, const Dim& bins, bool inverse);

/// `x` with `axis` cut, or filled up with zeros, to `extent`.
Expr with_extent(Expr x, int axis, const Dim& extent);

}  // namespace ingot::onnx
