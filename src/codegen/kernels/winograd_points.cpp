#include "codegen/kernels/winograd_points.h"

#include <numbers>

namespace ingot::codegen::winograd {
namespace {

// The points are 0, a, -a, b, -b and infinity. With a * b = 1, the rounding error is a fraction of
// what the usual 1 and 2 give.
constexpr double kA = std::numbers::sqrt2 / 2;
constexpr double kB = std::numbers::sqrt2;
constexpr double kAA = 0.5;
constexpr double kBB = 2;

// Lagrange's denominators. Interpolation applies them, since there they cost nothing.
constexpr double kScaleA = 1 / (2 * kAA * (kAA - kBB));
constexpr double kScaleB = 1 / (2 * kBB * (kBB - kAA));

std::array<double, kSide> evaluate_constants(double g0, double g1, double g2) {
  const auto at = [&](double x) { return g0 + (g1 + g2 * x) * x; };
  return {g0, at(kA), at(-kA), at(kB), at(-kB), g2};
}

// Evaluates each filter's columns, and stores what `finish` makes of each row of the result.
template <typename Finish>
Tensor evaluate_columns(const Tensor& weights, int width, Finish finish) {
  Tensor result(DType::kFloat32, {weights.shape()[0], weights.shape()[1], kSide, width});
  auto out = result.elements<float>().begin();
  for (auto g = weights.elements<float>(); !g.empty(); g = g.subspan(kTaps * kTaps)) {
    const std::array columns = {evaluate_constants(g[0], g[3], g[6]),
                                evaluate_constants(g[1], g[4], g[7]),
                                evaluate_constants(g[2], g[5], g[8])};
    for (int i = 0; i < kSide; ++i) {
      for (const double value : finish(columns[0][i], columns[1][i], columns[2][i])) {
        *out++ = static_cast<float>(value);
      }
    }
  }
  return result;
}

}  // namespace

Exprs evaluate_inputs(const Exprs& inputs) {
  const Exprs& d = inputs;
  const auto outer = [&](int i) { return multiply_add(d[i + 2], -(kAA + kBB), d[i] + d[i + 4]); };
  Exprs values = {outer(0)};
  for (const auto& [x, other_squared] : {std::pair(kA, kBB), std::pair(kB, kAA)}) {
    const Expr even = multiply_add(d[2], -other_squared, d[4]);
    const Expr odd = multiply_add(d[1], -other_squared, d[3]);
    values.insert(values.end(), {multiply_add(odd, x, even), multiply_add(-odd, x, even)});
  }
  values.push_back(outer(1));
  return values;
}

std::array<Expr, 2> evaluate_taps(const Exprs& taps, Expr pair) {
  const Expr x = convert(select(pair == 0, kA, kB), DType::kFloat32);
  const Expr even =
      multiply_add(taps[2], convert(select(pair == 0, kAA, kBB), DType::kFloat32), taps[0]);
  return {multiply_add(taps[1], x, even), multiply_add(taps[1], -x, even)};
}

Exprs interpolate(const Exprs& products) {
  const Exprs& m = products;
  const Expr even_a = (m[1] + m[2]) * kScaleA;
  const Expr odd_a = (m[1] - m[2]) * (kScaleA * kA);
  const Expr even_b = m[3] + m[4];
  const Expr odd_b = m[3] - m[4];
  return {multiply_add(even_b, kScaleB, m[0] + even_a), multiply_add(odd_b, kScaleB * kB, odd_a),
          multiply_add(even_b, kScaleB * kBB, even_a * kAA),
          multiply_add(odd_b, kScaleB * kB * kBB, multiply_add(odd_a, kAA, m[5]))};
}

Tensor evaluate_filters(const Tensor& weights) {
  return evaluate_columns(weights, kSide, evaluate_constants);
}

Tensor evaluate_filter_columns(const Tensor& weights) {
  return evaluate_columns(weights, kTaps, [](auto... taps) { return std::array{taps...}; });
}

}  // namespace ingot::codegen::winograd
