#include "passes/gradients/formulas.h"

#include <cmath>

namespace ingot::passes::gradients {

Expr chained(Expr gradient, Expr slope) {
  const Expr product = slope * gradient;
  const std::optional<double> known = graph::known_splat(slope.value());
  return known && std::isfinite(*known) ? product : select(equal(gradient, 0), 0, product);
}

Expr placed(Expr x, int axis, const Dim& start, const Dim& extent) {
  // An empty slice may start anywhere.
  const Dim before = min(max(start, 0), extent);
  return x.pad(axis, before, max(extent - before - x.extent(axis), 0), 0).slice(axis, 0, extent);
}

Expr split_axis(Expr x, int axis, const Dims& extents) {
  return x.reshape(joined(joined(x.extents(0, axis), extents), x.extents(axis + 1, x.rank())));
}

Expr spread(Expr x, int axis, std::int64_t step) {
  if (step == 1) return x;
  Dims shape = x.shape();
  shape[axis] = shape[axis] * step;
  return split_axis(x, axis, {x.extent(axis), 1}).pad(axis + 1, 0, step - 1, 0).reshape(shape);
}

Expr deep_product(Expr a, Expr b) {
  constexpr double kLargeResult = 1 << 15;
  constexpr double kShortPart = 256;
  const int rows = a.rank() - 2;
  const Dim& depth = b.extent(rows);
  const Dims shape = joined(a.extents(0, rows + 1), {b.extent(rows + 1)});
  if (product(shape).estimate() >= kLargeResult) return matmul(a, b);
  for (const int parts : {8, 7, 6, 5, 4}) {
    const std::optional<Dim> part = exact_div(depth, parts);
    if (!part || part->estimate() < kShortPart) continue;
    const Axes parts_first = joined(axis_range(0, rows), {rows + 1, rows, rows + 2});
    const Expr left = split_axis(a, rows + 1, {parts, *part}).transpose(parts_first);
    return matmul(left, split_axis(b, rows, {parts, *part})).sum({rows}).reshape(shape);
  }
  return matmul(a, b);
}

Expr iota(graph::Builder& builder, const Dim& count) { return {builder, builder.iota(count)}; }

Expr gather(Expr data, Axes axes, const std::vector<Expr>& indices, Dims shape) {
  graph::Builder& builder = data.builder();
  return {builder,
          builder.gather(data.value(), std::move(axes), values_of(indices), std::move(shape))};
}

Expr scatter(Expr data, graph::Scatter how, Expr updates, const std::vector<Expr>& indices) {
  graph::Builder& builder = data.builder();
  return {builder,
          builder.scatter(data.value(), std::move(how), updates.value(), values_of(indices))};
}

Expr attains(Expr x, Fn fn, Expr extremum) {
  return fn == Fn::kMax ? !(x < extremum) : !(x > extremum);
}

Expr other_factors(Expr x, Expr nonzero_product, Expr zeros) {
  return select(zeros > equal(x, 0).cast(zeros.dtype()), 0, nonzero_product / without_zeros(x));
}

}  // namespace ingot::passes::gradients
