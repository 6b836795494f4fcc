// Linear quantisation, to and from integers and narrow floats.
#include <array>

#include "core/fail.h"
#include "onnx/ops/quantized.h"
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
  return block == 0 ? per_position(parameter, x.shape(), axis)
                    : per_block(parameter, x.shape(), axis, block);
}

ZeroPoint spread_zero_point(Node& node, Expr x, const ElementType& type) {
  const std::optional<Typed> zero = optional_typed_input(node, 2);
  if (!zero) return {};
  if (zero->type != type) {
    fail(Code::kInvalidArgument, "the zero point is {}, but the quantised tensor is {}",
         zero->type.name(), type.name());
  }
  return spread_over(node, x, zero->values());
}

bool is_quantized(const ElementType& type) {
  if (type.narrow != nullptr) return type.narrow->kind != NarrowType::Kind::kPowerOfTwo;
  return type.is_integer() && type.bits() <= 16;
}

Outputs quantize_linear(Node& node) {
  const Expr x = node.input(0);
  const Expr scale = spread_over(node, x, typed_input(node, 1).values());
  const std::optional<Typed> zero = optional_typed_input(node, 2);
  const ElementType type =
      type_attribute(node, "output_dtype").value_or(zero ? zero->type : ElementType{DType::kUInt8});
  if (!is_quantized(type)) fail(Code::kInvalidArgument, "nothing is quantised to {}", type.name());
  DType precision = node.dtype("precision").value_or(scale.dtype());
  if (!is_float(precision)) precision = DType::kFloat64;
  return quantize_steps(x.cast(precision) / scale.cast(precision), spread_zero_point(node, x, type),
                        type, node.flag("saturate", true))
      .datum();
}

Outputs dequantize_linear(Node& node) {
  const Typed x = typed_input(node, 0);
  if (!is_quantized(x.type) && x.type.dtype != DType::kInt32) {
    fail(Code::kInvalidArgument, "{} is not a quantised type", x.type.name());
  }
  const Expr scale = spread_over(node, x.stored, typed_input(node, 1).values());
  const DType dtype = node.dtype("output_dtype").value_or(scale.dtype());
  if (!is_float(scale.dtype()) || !is_float(dtype)) {
    fail(Code::kInvalidArgument, "the scale and the output must be floats, but are {} and {}",
         name_of(scale.dtype()), name_of(dtype));
  }
  return dequantize(x.values(), scale, spread_zero_point(node, x.stored, x.type)).cast(dtype);
}

Outputs dynamic_quantize_linear(Node& node) {
  const auto [codes, scale, zero] = quantize_dynamically(node.float_input(0));
  return {codes, scale, zero};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizeLinear", dequantize_linear},
    {"DynamicQuantizeLinear", dynamic_quantize_linear},
    {"QuantizeLinear", quantize_linear},
});

}  // namespace

Operators quantization_operators() { return kOperators; }

}  // namespace ingot::onnx
