// Matrix products.
#include <array>
#include <cmath>

#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs mat_mul(Node& node) { return matmul(node.ranked_input(0, 1), node.ranked_input(1, 1)); }

Expr swap_last_axes(Expr x) {
  if (x.rank() < 2) return x;
  return x.transpose(joined(axis_range(0, x.rank() - 2), {x.rank() - 1, x.rank() - 2}));
}

Outputs gemm(Node& node) {
  Expr a = node.opset() < 29 ? node.ranked_input(0, 2, 2) : node.ranked_input(0, 1);
  Expr b = node.ranked_input(1, 2, 2);
  if (node.flag("transA")) a = swap_last_axes(a);
  if (node.flag("transB")) b = swap_last_axes(b);
  const double alpha = node.real("alpha", 1);
  const double beta = node.real("beta", 1);
  const bool whole_factors = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  const auto scaled = [&](Expr x, double factor) {
    if (!whole_factors && !is_float(x.dtype())) x = x.cast(DType::kFloat64);
    return factor == 1 ? x : x * factor;
  };
  Expr y = scaled(matmul(a.widened(), b.widened()), alpha);
  const std::optional<Expr> c = node.optional_input(2);
  if (c && beta != 0) y = y + scaled(c->widened(), beta).broadcast(y.shape());
  return y.cast(a.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Gemm", gemm},
    {"MatMul", mat_mul},
});

}  // namespace

Operators matmul_operators() { return kOperators; }

}  // namespace ingot::onnx
