// Matrix products and convolutions of 8-bit tensors. Their sums are exact.
#include <array>

#include "core/fail.h"
#include "onnx/ops/quantized.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs mat_mul_integer(Node& node) {
  const Expr a = byte_input(node, 0, 1);
  const Expr b = byte_input(node, 1, 1);
  return integer_matmul(a, zero_point_input(node, 2, a), b, zero_point_input(node, 3, b));
}

Outputs conv_integer(Node& node) {
  const Expr x = byte_input(node, 0, 3);
  return integer_conv(node, x, scalar_zero_point_input(node, 2, x), 1, 3);
}

Typed eight_bit_input(Node& node, int index) {
  const Typed x = typed_input(node, index);
  if (x.type.bits() != 8 || x.type.dtype == DType::kBool) {
    fail(Code::kInvalidArgument, "input {} must hold 8-bit numbers, but is {}", index,
         x.type.name());
  }
  return x;
}

/// An operand of QLinearMatMul, which is three inputs in a row.
struct Factor {
  Expr values;
  Expr scale;
  Expr zero;
};

/// A parameter that is a vector runs along the axis that is `axis_from_end` before the last.
Factor read_factor(Node& node, int first, int axis_from_end) {
  const Typed x = eight_bit_input(node, first);
  const Typed zero = eight_bit_input(node, first + 2);
  if (zero.type != x.type) {
    fail(Code::kInvalidArgument, "input {} is a zero point for {}, but is {}", first + 2,
         x.type.name(), zero.type.name());
  }
  const int rank = x.stored.rank();
  const auto placed = [&](Expr parameter) {
    if (rank < 2 || parameter.size() == 1) return parameter.scalar();
    if (parameter.rank() > 1) return parameter;
    const Dims own = x.stored.extents(rank - 1 - axis_from_end, rank);
    return per_position(parameter, own, 0);
  };
  return {x.values(), placed(node.float_input(first + 1)), placed(zero.values())};
}

Expr sum_products(const Factor& a, const Factor& b) {
  if (is_integer(a.values.dtype()) && is_integer(b.values.dtype())) {
    return integer_matmul(a.values, a.zero, b.values, b.zero);
  }
  return matmul(centered(a.values, a.zero).cast(DType::kFloat32),
                centered(b.values, b.zero).cast(DType::kFloat32));
}

Outputs q_linear_mat_mul(Node& node) {
  const Factor a = read_factor(node, 0, 1);
  const Factor b = read_factor(node, 3, 0);
  const Expr sums = sum_products(a, b);
  Expr factor = a.scale * b.scale / node.float_input(6).scalar();
  // A vector operand leaves no axis in the product.
  if (b.values.rank() == 1 && factor.rank() > 0) factor = factor.squeeze({factor.rank() - 1});
  if (a.values.rank() == 1 && factor.rank() > 1) factor = factor.squeeze({factor.rank() - 2});
  const Typed zero = eight_bit_input(node, 7);
  // float32 would round the sums.
  const Expr steps =
      sums.cast(DType::kFloat64) * factor.cast(DType::kFloat64).broadcast(sums.shape());
  return quantize_steps(steps, zero.values().scalar(), zero.type).datum();
}

Outputs q_linear_conv(Node& node) { return quantized_conv(node, byte_input(node, 0, 3)); }

constexpr auto kOperators = std::to_array<Operator>({
    {"ConvInteger", conv_integer},
    {"MatMulInteger", mat_mul_integer},
    {"QLinearConv", q_linear_conv},
    {"QLinearMatMul", q_linear_mat_mul},
});

}  // namespace

Operators quantized_products_operators() { return kOperators; }

}  // namespace ingot::onnx
