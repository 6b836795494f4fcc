// Determinants, by Gaussian elimination with partial pivoting.
#include <array>

#include "onnx/flow/steps.h"
#include "onnx/ops/arg_extremum.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// From matrices [count, n, n] and factors [count, 1, 1], gives matrices that are smaller by one
/// and factors with which their determinants are the same.
std::vector<Expr> eliminate(Expr matrices, Expr factors) {
  graph::Builder& builder = matrices.builder();
  const Dim count = matrices.extent(0);
  const Dim rest = builder.checked_extent(matrices.extent(1) - 1);
  const auto rows = [&](Expr numbers, const Dim& height) {
    return Expr(builder, builder.gather(matrices.value(), {0, graph::kIndexed, 2},
                                        {numbers.value()}, {count, height, matrices.extent(2)}));
  };
  const Expr best = arg_extremum(abs(matrices.slice(2, 0, 1)), Fn::kMax, 1, /*last=*/false);
  const Expr pivot_row = rows(best, 1);
  const Expr pivot = pivot_row.slice(2, 0, 1);
  // The first row changes places with the pivot's.
  const Expr places = (Expr(builder, builder.iota(rest)) + 1).placed_at(1, 3);
  const Expr others = rows(select(equal(places, best), 0, places), rest);
  const Expr multiples = select(equal(pivot, 0), 0, others.slice(2, 0, 1) / pivot);
  return {others.slice(2, 1, rest) - multiples * pivot_row.slice(2, 1, rest),
          factors * select(equal(best, 0), pivot, -pivot)};
}

Outputs det(Node& node) {
  constexpr std::int64_t kLargestUnrolled = 3;
  const Expr x = node.float_input(0, 2);
  const Dims batch = x.extents(0, x.rank() - 2);
  const Dim& last = x.shape().back();
  const Dim size = last.constant() ? last : x.extent(x.rank() - 2);
  // In float64, where the product of the pivots does not overflow on its way.
  const Expr matrices = x.expect_shape(joined(batch, {size, size}))
                            .reshape({product(batch), size, size})
                            .cast(DType::kFloat64);
  std::vector<Expr> state = {matrices, matrices.like(1).broadcast({product(batch), 1, 1})};
  if (size.constant() && size.offset() <= kLargestUnrolled) {
    for (std::int64_t i = 0; i < size.offset(); ++i) state = eliminate(state[0], state[1]);
  } else {
    state = iterate(node.builder(), size, state,
                    [](graph::Builder& /*into*/, const Dim& /*iteration*/, const auto& now) {
                      return eliminate(now[0], now[1]);
                    });
  }
  return state[1].reshape(batch).cast(x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Det", det},
});

}  // namespace

Operators determinant_operators() { return kOperators; }

}  // namespace ingot::onnx
