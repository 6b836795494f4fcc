// Layers that take the state that an earlier call left, and give the next.
#include <array>

#include "core/fail.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Expr sequence_input(Node& node, int index) {
  node.ranked_input(index, 3, 3);
  return node.float_input(index);
}

Outputs causal_conv_with_state(Node& node) {
  const Expr x = sequence_input(node, 0);
  const Expr weights = sequence_input(node, 1);
  const std::int64_t channels = fixed_extent(weights.extent(0), "an extent of the weights");
  const std::int64_t size = fixed_extent(weights.extent(2), "an extent of the weights");
  std::int64_t dilation = node.integer("dilation", 1);
  if (size < 1 || dilation < 1) {
    fail(Code::kInvalidArgument,
         "the kernel's size and 'dilation' must be positive, but are {} and {}", size, dilation);
  }
  if (size == 1) dilation = 1;
  if (dilation > kMaxWindowAttribute) {
    fail(Code::kUnsupported, "'dilation' is {}, and the most that Ingot takes is {}", dilation,
         kMaxWindowAttribute);
  }
  const Dim history = Dim(size - 1) * dilation;
  const Dims state_shape = {x.extent(0), channels, history};
  const std::optional<Expr> past = node.optional_input(3);
  const Expr samples =
      concat({past ? past->expect_shape(state_shape) : x.like(0).broadcast(state_shape), x}, 2);

  const graph::Conv conv{{{.size = size, .dilation = dilation}}, channels};
  const Expr taps = weights.expect_shape({channels, 1, size}).widened();
  Expr y =
      node.wrap(node.builder().conv(samples.widened().value(), taps.value(), conv, {x.extent(2)}));
  if (const auto bias = node.optional_input(2)) {
    y = y + bias->expect_shape({channels}).widened().placed_at(1, 3);
  }
  if (node.choice("activation", {"none", "silu", "swish"}) != "none") y = y * y.apply(Fn::kSigmoid);
  return {y.cast(x.dtype()), samples.slice(2, x.extent(2), history)};
}

/// The operands of linear attention, each [batch, heads, length, size].
struct Tokens {
  Expr queries;  ///< May have several heads for each of the others'.
  Expr keys;
  Expr values;
  std::optional<Expr> retention;  ///< What is left of each row of the state after a token.
  std::optional<Expr> rate;       ///< Of the delta rule.
};

Tokens read_tokens(Node& node) {
  const Dims steps = sequence_input(node, 0).extents(0, 2);
  const auto operand = [&](int index) {
    const Expr x = sequence_input(node, index);
    return x.expect_shape(joined(steps, {x.extent(2)})).widened();
  };
  const std::int64_t query_heads = head_count(node, "q_num_heads");
  const std::int64_t key_heads = head_count(node, "kv_num_heads");
  const bool own_heads = node.integer("v_num_heads", 0) != 0;
  const std::int64_t heads = own_heads ? head_count(node, "v_num_heads") : key_heads;
  if (own_heads && query_heads != key_heads) {
    fail(Code::kInvalidArgument, "with 'v_num_heads', 'q_num_heads' must equal 'kv_num_heads'");
  }
  const Dim repeats = share_of(node.builder(), heads, key_heads);
  Tokens tokens{split_heads(operand(0), query_heads).repeat(1, repeats),
                split_heads(operand(1), key_heads).repeat(1, repeats),
                split_heads(operand(2), heads)};

  const auto rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto takes = [&](int index, std::string_view name, bool needed) {
    if (node.optional_input(index).has_value() != needed) {
      fail(Code::kInvalidArgument, "the rule '{}' {} the input '{}'", rule,
           needed ? "needs" : "does not take", name);
    }
    return needed;
  };
  if (takes(4, "decay", rule.starts_with("gated"))) {
    tokens.retention = exp(split_heads(operand(4), heads)).broadcast(tokens.keys.shape());
  }
  if (takes(5, "beta", rule.ends_with("delta"))) {
    tokens.rate = split_heads(operand(5).broadcast(joined(steps, {heads})), heads);
  }
  return tokens;
}

/// The state, [batch, heads, key size, value size], after the token at `position`, and its output.
std::pair<Expr, Expr> absorb_token(const Tokens& tokens, const Dim& position, Expr state) {
  const auto row = [&](Expr all) {
    return Expr(state.builder(), all.value()).slice(2, position, 1);
  };
  const auto column = [&](Expr all) { return row(all).transpose({0, 1, 3, 2}); };
  if (tokens.retention) state = state * column(*tokens.retention);
  Expr update = row(tokens.values);
  if (tokens.rate) update = row(*tokens.rate) * (update - (state * column(tokens.keys)).sum({2}));
  state = state + column(tokens.keys) * update;
  return {state, matmul_by_groups(row(tokens.queries), state)};
}

Outputs linear_attention(Node& node) {
  node.ignore("chunk_size");  // A hint, which does not change the result.
  const Tokens tokens = read_tokens(node);
  const Dim& length = tokens.keys.extent(2);
  const Dims state_shape =
      joined(tokens.keys.extents(0, 2), {tokens.keys.extent(3), tokens.values.extent(3)});
  const DType dtype = node.input(0).dtype();
  const Expr past = node.optional_input(3) ? node.float_input(3).expect_shape(state_shape)
                                           : node.scalar(dtype, 0).broadcast(state_shape);

  const auto step = [&](graph::Builder& body, std::span<graph::Value* const> carried) {
    const auto [state, output] =
        absorb_token(tokens, body.read_dims(carried[0])[0], {body, carried[1]});
    Values results = {body.scalar(DType::kBool, 1), state.value(), output.squeeze({2}).value()};
    if (node.needs_output(2)) results.push_back(state.cast(past.dtype()).value());
    return results;
  };
  const Values results =
      node.builder().loop(node.builder().dim(length), node.builder().scalar(DType::kBool, 1),
                          {past.cast(tokens.keys.dtype()).value()}, step);
  const auto collected = [&](int index) {
    const Expr all = node.wrap(results[index]);
    return all.expect_shape(joined({length}, all.extents(1, all.rank())));
  };
  const Expr y =
      scaled(collected(1).transpose({1, 2, 0, 3}), nonzero_scale(node), tokens.keys.extent(3));
  Data outputs = {merge_heads(y.cast(dtype)), node.wrap(results[0]).cast(past.dtype())};
  if (node.needs_output(2)) outputs.emplace_back(collected(2).transpose({1, 0, 2, 3, 4}));
  return outputs;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CausalConvWithState", causal_conv_with_state, "The weights' shape must be fixed."},
    {"LinearAttention", linear_attention},
});

}  // namespace

Operators stateful_operators() { return kOperators; }

}  // namespace ingot::onnx
