// Linear quantisation to 8 and 16 bits.
#include <array>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// A scale or a zero point, for the whole of `x`, for each position on an axis, or for each block.
Expr spread_over(Node& node, Expr x, Expr parameter) {
  const std::int64_t block = node.integer("block_size", 0);
  const std::int64_t given_axis = node.integer("axis", 1);
  if (block < 0) fail(Code::kInvalidArgument, "'block_size' cannot be {}", block);
  if (parameter.size() == 1) return parameter.scalar();
  const int axis = checked_axis(given_axis, x.rank());
  if (block == 0) return parameter.expect_shape({x.extent(axis)}).placed_at(axis, x.rank());
  Dims blocks = x.shape();
  blocks[axis] = ceil_div(x.extent(axis), block);
  return parameter.expect_shape(blocks).repeat(axis, block).slice(axis, 0, x.extent(axis));
}

/// Converts whole numbers, in float32 or finer, to the nearest that `dtype` has.
Expr saturate(Expr x, DType dtype) {
  return clamp(x, graph::identity_of(Fn::kMax, dtype).to_double(),
               graph::identity_of(Fn::kMin, dtype).to_double())
      .cast(dtype);
}

Outputs quantize_linear(Node& node) {
  const Expr x = node.input(0);
  const Expr scale = spread_over(node, x, node.input(1));
  const std::optional<Expr> zero = node.optional_input(2);
  const DType dtype = node.dtype("output_dtype").value_or(zero ? zero->dtype() : DType::kUInt8);
  if (!is_integer(dtype) || size_of(dtype) > 2 || (zero && zero->dtype() != dtype)) {
    fail(Code::kInvalidArgument,
         "the output must be an 8- or 16-bit integer of the zero point's type, not {}",
         name_of(dtype));
  }
  node.ignore("saturate");  // It concerns only the 8-bit floats.
  DType precision = node.dtype("precision").value_or(scale.dtype());
  if (!is_float(precision)) precision = DType::kFloat64;
  Expr y = (x.cast(precision) / scale.cast(precision)).widened().apply(Fn::kRound);
  if (zero) y = y + spread_over(node, x, *zero).cast(y.dtype());
  return saturate(y, dtype);
}

Outputs dequantize_linear(Node& node) {
  const Expr x = node.input(0);
  if (!is_integer(x.dtype())) {
    fail(Code::kInvalidArgument, "the input must hold integers, but is {}", name_of(x.dtype()));
  }
  const Expr scale = spread_over(node, x, node.float_input(1));
  Expr steps = x.cast(DType::kInt32);
  if (const auto zero = node.optional_input(2)) {
    steps = steps - spread_over(node, x, *zero).cast(DType::kInt32);
  }
  const Expr wide = scale.widened();
  return (steps.cast(wide.dtype()) * wide).cast(node.dtype("output_dtype").value_or(scale.dtype()));
}

Outputs dynamic_quantize_linear(Node& node) {
  const Expr x = node.float_input(0);
  const Axes all = axis_range(0, x.rank());
  const Expr low = min(x.reduce(Fn::kMin, all).scalar(), 0);
  const Expr high = max(x.reduce(Fn::kMax, all).scalar(), 0);
  const Expr scale = select(equal(low, high), 1, (high - low) / 255);
  const Expr zero = clamp(-low / scale, 0, 255).apply(Fn::kRound);
  return {saturate((x / scale).apply(Fn::kRound) + zero, DType::kUInt8), scale,
          zero.cast(DType::kUInt8)};
}

Outputs mat_mul_integer(Node& node) {
  const auto centered = [&](int index) {
    const Expr x = node.ranked_input(index, 1);
    if (!is_integer(x.dtype())) {
      fail(Code::kInvalidArgument, "the inputs must hold integers, not {}", name_of(x.dtype()));
    }
    std::optional<Expr> zero = node.optional_input(index + 2);
    if (!zero) return x.cast(DType::kInt32);
    // A vector has an element for each row of the left operand, or each column of the right.
    if (index == 0 && zero->rank() == 1 && x.rank() > 1) zero = zero->placed_at(0, 2);
    return x.cast(DType::kInt32) - zero->cast(DType::kInt32).broadcast(x.shape());
  };
  const Expr a = centered(0);
  return matmul(a, centered(1));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"MatMulInteger", mat_mul_integer},
    {"QuantizeLinear", quantize_linear},
});

}  // namespace

Operators quantization_operators() { return kOperators; }

}  // namespace ingot::onnx
