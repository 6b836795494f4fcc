// The arithmetic of Winograd's F(4, 3) along one axis. Three taps and six inputs are evaluated at
// six points, and interpolating their products gives four outputs.
#pragma once

#include <array>

#include "codegen/lang.h"
#include "ingot/tensor.h"

namespace ingot::codegen::winograd {

inline constexpr int kOutputs = 4;
inline constexpr int kTaps = 3;
inline constexpr int kSide = kOutputs + kTaps - 1;
inline constexpr int kPoints = kSide * kSide;

Exprs evaluate_inputs(const Exprs& inputs);
/// At the points 1 and 2 for the `pair` 0, and at 3 and 4 for the `pair` 1. The values at the first
/// and the last point are the first and the last tap.
std::array<Expr, 2> evaluate_taps(const Exprs& taps, Expr pair);
Exprs interpolate(const Exprs& products);

/// Along both axes, at compile time: [filters, channels, 3, 3] to [filters, channels, 6, 6].
Tensor evaluate_filters(const Tensor& weights);
/// Along the first only, to [filters, channels, 6, 3].
Tensor evaluate_filter_columns(const Tensor& weights);

}  // namespace ingot::codegen::winograd
