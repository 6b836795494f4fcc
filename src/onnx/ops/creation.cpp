// Operators that make a tensor from attributes and sizes.
#include <array>

#include "core/fail.h"
#include "onnx/narrow.h"
#include "onnx/registry.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

Outputs constant(Node& node) {
  if (node.has<NarrowTensor>("value")) {
    return narrow_constant(node.builder(), node.required<NarrowTensor>("value"));
  }
  for (const std::string_view name : {"value", "sparse_value"}) {
    if (const auto* tensor = node.find<Tensor>(name)) {
      return stored_constant(node.builder(), *tensor);
    }
  }
  if (const auto* real = node.find<float>("value_float")) {
    return node.scalar(DType::kFloat32, *real);
  }
  if (const auto* integer = node.find<std::int64_t>("value_int")) {
    return node.vector(Integers{*integer}).scalar();
  }
  if (const auto* reals = node.find<Floats>("value_floats")) return node.vector(*reals);
  if (const auto* integers = node.find<Integers>("value_ints")) return node.vector(*integers);
  if (const auto* word = node.find<std::string>("value_string")) {
    return string_constant(node.builder(), {*word}, {});
  }
  if (const auto* words = node.find<Strings>("value_strings")) {
    return string_constant(node.builder(), *words, {std::ssize(*words)});
  }
  fail(Code::kInvalidArgument, "attribute 'value' is missing");
}

Outputs constant_of_shape(Node& node) {
  const auto* value = node.find<Tensor>("value");
  const Datum fill =
      value != nullptr ? stored_constant(node.builder(), *value) : node.scalar(DType::kFloat32, 0);
  return Datum(node.wrap(fill.value).scalar().broadcast(node.extents_input(0)).value(),
               fill.object);
}

/// The value of an integer scalar, if it is known and small enough for shape arithmetic.
std::optional<Dim> known_size(Expr x) {
  const std::optional<Dims> dims = graph::known_dims(x.value());
  if (!dims) return {};
  const std::int64_t offset = dims->front().offset();
  if (offset < -INGOT_MAX_EXTENT || offset > INGOT_MAX_EXTENT) return {};
  return dims->front();
}

Dim range_length(Node& node, Expr start, Expr limit, Expr delta) {
  const std::optional<Dim> first = known_size(start);
  const std::optional<Dim> end = known_size(limit);
  const std::int64_t step = known_size(delta).value_or(0).constant().value_or(0);
  if (first && end && step != 0) {
    const Dim distance = step > 0 ? *end - *first : *first - *end;
    return max(ceil_div(distance, std::abs(step)), 0);
  }
  const Dim moves = node.read_extent(!equal(delta, 0));
  node.builder().require({graph::equal(moves, 1)}, "the step must not be 0");
  if (is_float(start.dtype())) {
    const Expr count = ceil((limit - start).cast(DType::kFloat64) / delta.cast(DType::kFloat64));
    return node.read_extent(select(count > 0, min(count, INGOT_MAX_EXTENT), 0));
  }
  const Expr distance = limit.cast(DType::kInt64) - start.cast(DType::kInt64);
  const Expr stride = delta.cast(DType::kInt64);
  const Expr towards_zero = select(stride > 0, stride.like(-1), 1);
  return node.read_extent(max((distance + stride + towards_zero) / stride, 0));
}

Outputs range(Node& node) {
  const DType dtype = node.input(0).dtype();
  node.ignore("stash_type");  // 16-bit floats are always counted in float32.
  const Expr start = node.input(0).scalar().widened();
  const Expr limit = node.input(1).scalar().widened();
  const Expr delta = node.input(2).scalar().widened();
  Expr result = node.iota(range_length(node, start, limit, delta)).cast(start.dtype());
  if (graph::known_splat(delta.value()) != 1.0) result = result * delta;
  if (graph::known_splat(start.value()) != 0.0) result = result + start;
  return result.cast(dtype);
}

Outputs eye_like(Node& node) {
  const Expr x = node.ranked_input(0, 2, 2);
  return equal(x.positions(1) - x.positions(0), node.integer("k", 0))
      .cast(node.dtype("dtype").value_or(x.dtype()));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Constant", constant},
    {"ConstantOfShape", constant_of_shape},
    {"EyeLike", eye_like},
    {"Range", range},
});

}  // namespace

Operators creation_operators() { return kOperators; }

}  // namespace ingot::onnx
