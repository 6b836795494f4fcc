// ONNX Runtime's attention operators, and the layers that go with them.
#include <array>

#include "core/fail.h"
#include "onnx/ops/checked_index.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/ops/microsoft/group_query_attention.h"
#include "onnx/ops/microsoft/packed_attention.h"
#include "onnx/ops/standard_call.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs attention(Node& node) {
  const Expr x = node.float_input(0);
  Expr projected =
      matmul(node.ranked_input(0, 3, 3).widened(), node.ranked_input(1, 2, 2).widened());
  if (const auto bias = node.optional_input(2)) {
    projected = projected + bias->expect_shape({projected.extent(2)}).widened();
  }
  Outputs outputs = packed_attention(
      node, projected, {node.optional_input(3), node.optional_input(5)}, node.optional_input(4));
  for (Datum& output : outputs.data) {
    if (!output.is_absent()) output = node.wrap(output.value).cast(x.dtype());
  }
  return outputs;
}

/// The queries, keys and values of MultiHeadAttention, each [batch, heads, length, size].
std::array<Expr, 3> unpack_heads(Node& node) {
  const std::int64_t heads = head_count(node, "num_heads");
  const auto split = [&](int index) { return split_heads(node.ranked_input(index, 3, 3), heads); };
  const auto part = [&](Expr packed, int parts, int index) {
    const Dims shape = joined(packed.extents(0, 2), {heads, parts, packed.extent(4)});
    return packed.expect_shape(shape).slice(3, index, 1).squeeze({3}).transpose({0, 2, 1, 3});
  };
  const Expr query = node.float_input(0);
  if (query.rank() == 5) return {part(query, 3, 0), part(query, 3, 1), part(query, 3, 2)};
  const Expr key = node.ranked_input(1, 3, 5);
  if (key.rank() == 5) return {split(0), part(key, 2, 0), part(key, 2, 1)};
  if (key.rank() == 4) return {split(0), key, node.ranked_input(2, 4, 4)};
  return {split(0), split(1), split(2)};
}

void add_projection_bias(Node& node, Expr bias, std::array<Expr, 3>& operands) {
  Dim total = 0;
  for (const Expr& x : operands) total = total + x.extent(1) * x.extent(3);
  bias = bias.expect_shape({total});
  // Keys and values that are split into heads come from a cache, and have their bias already.
  const std::optional<Expr> key = node.optional_input(1);
  Dim start = 0;
  for (Expr& x : std::span(operands).first(key && key->rank() == 4 ? 1 : 3)) {
    const Dim size = x.extent(1) * x.extent(3);
    x = x + bias.slice(0, start, size).reshape({x.extent(1), 1, x.extent(3)});
    start = start + size;
  }
}

Outputs multi_head_attention(Node& node) {
  if (node.optional_input(8) || node.optional_input(9)) {
    fail(Code::kUnsupported, "a past that shares its buffer with the present is not supported");
  }
  std::array operands = unpack_heads(node);
  if (const auto bias = node.optional_input(3)) add_projection_bias(node, *bias, operands);
  const std::optional<Expr> past_keys = node.optional_input(6);
  const std::optional<Expr> past_values = node.optional_input(7);
  if (past_keys.has_value() != past_values.has_value()) {
    fail(Code::kInvalidArgument, "'past_key' and 'past_value' must be given together");
  }
  const Expr queries = operands[0];
  const Expr keys = after_past(past_keys, operands[1]);
  const Expr values = after_past(past_values, operands[2]);
  const Expr scores = masked_scores(node, attention_scores(queries, keys, nonzero_scale(node)),
                                    {node.optional_input(4), node.optional_input(5)},
                                    past_keys ? past_keys->extent(2) : 0);
  const Expr y = attend(attention_weights(scores), values).cast(queries.dtype());
  return {merge_heads(y), keys, values, scores.cast(queries.dtype())};
}

Outputs rotary_embedding(Node& node) {
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1) {
    fail(Code::kUnsupported, "packed batches, and a 'scale' other than 1, are not supported");
  }
  node.ranked_input(0, 3, 4);
  const Expr input = node.float_input(0);
  const Expr cos = node.ranked_input(2, 2, 2);
  const Dim turned = cos.extent(1) * 2;
  const std::int64_t given = node.integer("rotary_embedding_dim", 0);
  const bool counts_heads = node.integer("num_heads", 0) != 0;
  Expr x = input;
  if (input.rank() == 3) {
    x = split_heads(input, counts_heads || given != 0
                               ? Dim(head_count(node, "num_heads"))
                               : share_of(node.builder(), input.extent(2), turned));
  }
  const Dim wanted = given != 0 ? Dim(given) : x.extent(3);
  node.builder().require({graph::equal(turned, wanted)},
                         "the caches have %d angles, but %d elements are to be rotated",
                         {cos.extent(1), wanted});

  Expr positions = node.ranked_input(1, 0, 2).cast(DType::kInt64);
  if (positions.rank() < 2) positions = positions.scalar() + node.iota(x.extent(2)).placed_at(1, 2);
  positions = checked_index(positions, cos.extent(0));
  const Expr sin = node.input(3).expect_shape(cos.shape());
  const Expr y =
      rotated(x, cos.take(0, positions), sin.take(0, positions), node.flag("interleaved"));
  return input.rank() == 4 ? y : merge_heads(y).expect_shape(input.shape());
}

/// Refuses an extension of ONNX Runtime's that is switched on.
void expect_default(Node& node, std::string_view name, std::int64_t usual) {
  if (node.integer(name, usual) == usual) return;
  fail(Code::kUnsupported, "'{}' is only supported with its default, {}", name, usual);
}

Outputs causal_conv_with_state(Node& node) {
  for (const char* name : {"channels_last", "input_channel_offset", "input_channels",
                           "state_length", "state_update_capacity", "state_window"}) {
    expect_default(node, name, 0);
  }
  expect_default(node, "ndim", 1);
  expect_default(node, "state_channels_last", -1);
  return as_standard(node, "CausalConvWithState");
}

Outputs linear_attention(Node& node) {
  expect_default(node, "state_window", 0);
  if (head_count(node, "q_num_heads") < head_count(node, "kv_num_heads")) {
    fail(Code::kUnsupported, "fewer heads of queries than of values are not supported");
  }
  return as_standard(node, "LinearAttention");
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Attention", attention, "`past_present_share_buffer` is not supported."},
    {"CausalConvWithState", causal_conv_with_state, "What the standard operator lacks is refused."},
    {"GroupQueryAttention", group_query_attention,
     "A quantised cache and `sliding_window_cache` are not supported. The present is a new "
     "tensor, so each call copies the cache."},
    {"LinearAttention", linear_attention, "What the standard operator lacks is refused."},
    {"MultiHeadAttention", multi_head_attention,
     "`past_sequence_length` and `cache_indirection` are not supported."},
    {"RotaryEmbedding", rotary_embedding,
     "`is_packed_batching` and a `scale` other than 1 are not supported."},
});

}  // namespace

Operators microsoft_attention_operators() { return kOperators; }

}  // namespace ingot::onnx
