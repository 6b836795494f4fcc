// The parts of a transformer around its attention: positions, caches, gates and experts.
#include <array>

#include "core/fail.h"
#include "onnx/ops/checked_index.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/ops/standard_call.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs rotary_embedding(Node& node) {
  node.ranked_input(0, 3, 4);
  const Expr input = node.float_input(0);
  if (input.rank() == 4) node.ignore("num_heads");  // The shape tells.
  const Expr x = input.rank() == 4 ? input : split_heads(input, head_count(node, "num_heads"));
  const std::int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim turned = given != 0 ? Dim(given) : x.extent(3);
  const auto table = [&](int index) {
    const Expr rows = node.optional_input(3)
                          ? node.ranked_input(index, 2, 2).take(0, node.ranked_input(3, 2, 2))
                          : node.ranked_input(index, 3, 3);
    node.builder().require({graph::equal(rows.extent(2) * 2, turned)},
                           "the caches have %d angles, but %d elements are to be rotated",
                           {rows.extent(2), turned});
    return rows;
  };
  const Expr cos = table(1);
  const Expr y = rotated(x, cos, table(2), node.flag("interleaved"));
  return input.rank() == 4 ? y : merge_heads(y).expect_shape(input.shape());
}

Outputs tensor_scatter(Node& node) {
  const Expr cache = node.ranked_input(0, 2);
  const int axis = node.axis(cache.rank(), -2);
  if (axis == 0) fail(Code::kInvalidArgument, "'axis' cannot be 0, which is the batch");
  const Dim& capacity = cache.extent(axis);
  const Dim count = node.ranked_input(1, cache.rank(), cache.rank()).extent(axis);
  Dims shape = cache.shape();
  shape[axis] = count;
  const Expr update = node.input(1).expect_shape(shape);
  node.builder().require({graph::at_most(count, capacity)},
                         "the update has %d positions, but the cache only %d", {count, capacity});

  Expr positions = update.positions(axis);
  const bool circular = node.choice("mode", {"linear", "circular"}) == "circular";
  if (const auto starts = node.optional_input(2)) {
    const Expr start = starts->expect_shape({cache.extent(0)}).placed_at(0, cache.rank());
    const Dim period = max(capacity, 1);
    positions = circular ? (start % period + period + positions) % period
                         : checked_index(start + positions, capacity);
  }
  Axes axes = axis_range(0, cache.rank());
  axes[axis] = graph::kIndexed;
  return node.wrap(
      node.builder().scatter(cache.value(), {axes}, update.value(), {positions.value()}));
}

/// The activation of the first input times the second.
Expr gated(Node& node, std::string_view activation, Attributes attributes) {
  const Expr gate = node.float_input(0);
  const Expr value = node.float_input(1).expect_shape(gate.shape());
  return (call_standard(activation, {gate.widened()}, std::move(attributes)) * value.widened())
      .cast(gate.dtype());
}

Outputs geglu(Node& node) {
  const std::string approximate(node.choice("approximate", {"none", "tanh"}));
  return gated(node, "Gelu", {{"approximate", approximate}});
}

Outputs swiglu(Node& node) {
  return gated(node, "Swish", {{"alpha", static_cast<float>(node.real("alpha", 1))}});
}

/// One product for each group, with just the rows that chose it. Gathering a matrix for each row
/// instead would take memory in proportion to the arithmetic.
Outputs grouped_matmul(Node& node) {
  node.ranked_input(0, 2, 2);
  const Expr x = node.float_input(0);
  Expr weights = node.ranked_input(1, 3, 3);
  if (node.integer("transB", 0) != 0) weights = weights.transpose({0, 2, 1});
  const Dim groups = weights.extent(0);
  const Dim width = weights.extent(2);
  weights = weights.expect_shape({groups, x.extent(1), width});
  const Expr indices = node.ranked_input(2, 2, 2);
  const Dims choices = {x.extent(0), indices.extent(1)};
  const Expr chosen = checked_index(indices.expect_shape(choices), groups);
  const Expr flat = chosen.flatten();

  const auto multiply_group = [&](graph::Builder& body, std::span<graph::Value* const> carried) {
    const auto inside = [&](Expr outer) { return Expr(body, outer.value()); };
    const Expr group(body, carried[0]);
    const Expr members(body, body.compact(equal(inside(flat), group).value()));
    const Expr rows = inside(x).take(0, members / max(choices[1], 1)).widened();
    const Expr matrix = inside(weights).slice(0, body.read_dims(carried[0])[0], 1).squeeze({0});
    return Values{body.scalar(DType::kBool, 1), body.scatter(carried[1], {{graph::kIndexed, 1}},
                                                             matmul(rows, matrix.widened()).value(),
                                                             {members.placed_at(0, 2).value()})};
  };
  const Expr zeros = x.widened().like(0).broadcast({flat.extent(0), width});
  const Values results =
      node.builder().loop(node.builder().dim(groups), node.builder().scalar(DType::kBool, 1),
                          {zeros.value()}, multiply_group);
  Expr y = node.wrap(results[0]).reshape(joined(choices, {width}));
  if (const auto bias = node.optional_input(3)) {
    y = y + bias->expect_shape({groups, width}).take(0, chosen).widened();
  }
  return y.cast(x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"GeGLU", geglu},
    {"GroupedMatMul", grouped_matmul, "A server does not batch a model that has it."},
    {"RotaryEmbedding", rotary_embedding},
    {"SwiGLU", swiglu},
    {"TensorScatter", tensor_scatter, "Strings, 8-bit floats and 4-bit types are not supported."},
});

}  // namespace

Operators transformer_operators() { return kOperators; }

}  // namespace ingot::onnx
