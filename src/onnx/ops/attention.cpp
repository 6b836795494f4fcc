// The standard Attention operator.
#include <array>

#include "core/fail.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

enum Input : std::uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

Expr heads_input(Node& node, Input index, std::string_view attribute) {
  const int rank = node.ranked_input(kQueries, 3, 4).rank();
  node.ranked_input(index, rank, rank);
  const Expr x = node.float_input(index);
  if (rank == 3) return split_heads(x, head_count(node, attribute));
  if (node.find<std::int64_t>(attribute) == nullptr) return x;
  return x.expect_shape({x.extent(0), head_count(node, attribute), x.extent(2), x.extent(3)});
}

/// How far a query sees to one side, if there is a limit.
std::optional<std::int64_t> reach(Node& node, std::string_view name) {
  const std::int64_t size = node.opset() >= 25 ? node.integer(name, -1) : -1;
  if (size < -1) fail(Code::kInvalidArgument, "'{}' must be at least -1, but is {}", name, size);
  return size >= 0 ? std::optional(size) : std::nullopt;
}

/// The mask as numbers to add, with the scores' rank.
Expr mask_bias(Node& node, Expr scores) {
  const Expr mask = node.ranked_input(kMask, 0, 4);
  Expr bias = mask.dtype() == DType::kBool ? select(mask, scores.like(0), kHidden)
                                           : mask.cast(scores.dtype());
  bias = bias.placed_at(4 - bias.rank(), 4);
  if (node.opset() < 24 || mask.rank() == 0) return bias;
  const Dim& keys = scores.extent(3);
  node.builder().require({graph::at_most(bias.extent(3), keys)},
                         "the mask covers %d keys, but there are only %d", {bias.extent(3), keys});
  return bias.pad(3, 0, max(keys - bias.extent(3), 0), kHidden)
      .expect_shape(joined(bias.extents(0, 3), {keys}));
}

/// All that is added to the scores. It has their rank, but only the extents that it varies over.
struct Bias {
  std::optional<Expr> value;
  bool may_hide_every_key = false;
};

Bias read_bias(Node& node, Expr scores, const Dim& past_length) {
  Bias bias;
  if (node.optional_input(kMask)) bias = {mask_bias(node, scores), true};
  std::optional<Expr> visible;
  const auto show_only = [&](Expr keys) { visible = visible ? *visible & keys : keys; };

  const Expr key = scores.positions(3);
  Expr offset = key.like(past_length);
  if (node.opset() >= 24 && node.optional_input(kKeyCounts)) {
    if (node.optional_input(kPastKeys)) {
      fail(Code::kInvalidArgument, "'nonpad_kv_seqlen' cannot be combined with a past");
    }
    const Expr count = node.input(kKeyCounts).expect_shape({scores.extent(0)}).placed_at(0, 4);
    show_only(key < count);
    offset = count - scores.extent(2);
    bias.may_hide_every_key = true;
  }
  const Expr lead = key - (scores.positions(2) + offset);
  if (node.flag("is_causal")) show_only(lead <= 0);
  if (const auto right = reach(node, "right_window_size")) show_only(lead <= *right);
  if (const auto left = reach(node, "left_window_size")) {
    show_only(lead >= -*left);
    bias.may_hide_every_key = true;
  }
  if (visible) bias.value = select(*visible, bias.value.value_or(scores.like(0)), kHidden);
  return bias;
}

Outputs attention(Node& node) {
  const Expr queries = heads_input(node, kQueries, "q_num_heads");
  const std::optional<Expr> past_keys = node.optional_input(kPastKeys);
  const std::optional<Expr> past_values = node.optional_input(kPastValues);
  if (past_keys.has_value() != past_values.has_value()) {
    fail(Code::kInvalidArgument, "'past_key' and 'past_value' must be given together");
  }
  const Expr keys = after_past(past_keys, heads_input(node, kKeys, "kv_num_heads"));
  const Expr values = after_past(past_values, heads_input(node, kValues, "kv_num_heads"));

  const auto* scale = node.find<float>("scale");
  const Expr raw = attention_scores(
      queries, keys, scale != nullptr ? std::optional<double>(*scale) : std::nullopt);
  const Expr capped = soft_capped(raw, node.real("softcap", 0));
  const Bias bias = read_bias(node, capped, past_keys ? past_keys->extent(2) : 0);
  const Expr scores = bias.value ? biased(capped, *bias.value) : capped;
  // A narrower precision than the scores' would only add error.
  const bool in_float64 = node.dtype("softmax_precision") == DType::kFloat64;
  Expr weights =
      attention_weights(in_float64 ? scores.cast(DType::kFloat64) : scores).cast(scores.dtype());
  Expr y = attend(weights, values);
  if (bias.value && bias.may_hide_every_key) {
    const Expr blind = equal(bias.value->reduce(Fn::kMax, {3}), kHidden);
    weights = select(blind.broadcast(weights.shape()), 0, weights);
    y = select(blind.broadcast(y.shape()), 0, y);
  }
  y = y.cast(queries.dtype());

  const std::array stages = {raw, capped, scores, weights};
  const std::int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) {
    fail(Code::kInvalidArgument, "'qk_matmul_output_mode' must be from 0 to 3, but is {}", stage);
  }
  return {node.input(kQueries).rank() == 3 ? merge_heads(y) : y, keys, values,
          stages.at(stage).cast(queries.dtype())};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Attention", attention,
     "The 16-bit floats are computed in float32 throughout, and `softmax_precision` can only widen "
     "the softmax."},
});

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace ingot::onnx
