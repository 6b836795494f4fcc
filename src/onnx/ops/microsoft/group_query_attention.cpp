#include "onnx/ops/microsoft/group_query_attention.h"

#include "core/fail.h"
#include "onnx/ops/checked_index.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/ops/standard_call.h"

namespace ingot::onnx {
namespace {

enum Input : std::uint8_t {
  kQueries,
  kKeys,
  kValues,
  kPastKeys,
  kPastValues,
  kLastPositions,
  kTotalLength,
  kCos,
  kSin,
  kPositions,
  kBias,
  kSinks,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryCounts,
};

struct Heads {
  Expr queries;
  Expr keys;
  Expr values;
};

/// Where this call's tokens go. The tensors are int64, and broadcast to [batch, 1, 1, 1].
struct Step {
  Dim total;         ///< No row is longer.
  Expr is_prompt;    ///< A bool. Each row then starts at 0, and may end in padding.
  Expr last;         ///< The position of each row's last token.
  Expr first_query;  ///< The position of its first query.
  Expr kept;         ///< How much of its past comes before the new keys.
  Expr written;      ///< How many new keys go to the cache.
};

void refuse_special_caches(Node& node) {
  if (node.flag("sliding_window_cache")) {
    fail(Code::kUnsupported, "'sliding_window_cache' is not supported");
  }
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (node.choice(name, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) != "NONE") {
      fail(Code::kUnsupported, "a quantised cache is not supported");
    }
  }
  node.ignore("kv_cache_bit_width");
}

Heads read_heads(Node& node) {
  const std::int64_t heads = head_count(node, "num_heads");
  const std::int64_t shared = head_count(node, "kv_num_heads");
  const auto split = [&](Input index, const Dim& count) {
    node.ranked_input(index, 3, 3);
    return split_heads(node.float_input(index), count);
  };
  if (!node.optional_input(kKeys)) {
    const Expr all = split(kQueries, Dim(heads) + Dim(shared) * 2);
    return {all.slice(1, 0, heads), all.slice(1, heads, shared),
            all.slice(1, heads + shared, shared)};
  }
  const Expr queries = split(kQueries, heads);
  const Expr keys = split(kKeys, shared);
  const Dims shape = {queries.extent(0), shared, keys.extent(2), queries.extent(3)};
  // A layer that shares another's cache brings no keys.
  node.builder().require({graph::equal(shape[2], queries.extent(2)), graph::equal(shape[2], 0)},
                         "there are %d queries, but %d new keys", {queries.extent(2), shape[2]});
  return {queries, keys.expect_shape(shape), split(kValues, shared).expect_shape(shape)};
}

Step read_step(Node& node, const Heads& heads, const Dim& past_length) {
  const Dim total = node.read_extent(node.input(kTotalLength));
  const Dim& queries = heads.queries.extent(2);
  const Dim& keys = heads.keys.extent(2);
  // Some exporters give these the shape [batch, 1].
  const auto per_row = [&](Input index, const Dim& bound) {
    return checked_index(node.input(index).reshape({heads.queries.extent(0), 1, 1, 1}), bound);
  };
  const Expr last = per_row(kLastPositions, total);
  if (node.optional_input(kQueryCounts)) {
    const Expr count = per_row(kQueryCounts, keys + 1);
    const Expr kept = checked_index(last + 1 - count, past_length + 1);
    return {total, node.scalar(DType::kBool, 0), last, kept, kept, count};
  }
  const Expr is_prompt = equal(last.like(queries), total);
  const Expr kept = select(is_prompt & (last.like(keys) > 0), 0, last + 1 - keys);
  return {total,
          is_prompt,
          last,
          checked_index(select(is_prompt, 0, last + 1 - queries), total),
          checked_index(kept, past_length + 1),
          last.like(keys)};
}

Expr normalized(Node& node, Expr x, Input weights, std::string_view own_epsilon) {
  const auto shared_epsilon = static_cast<float>(node.real("qk_norm_epsilon", 1e-6F));
  const auto epsilon = static_cast<float>(node.real(own_epsilon, shared_epsilon));
  if (!node.optional_input(weights)) return x;
  return call_standard("RMSNormalization", {x, node.input(weights)}, {{"epsilon", epsilon}});
}

/// [batch, queries]
Expr rotary_positions(Node& node, const Step& step, const Dims& shape) {
  const Expr index = node.iota(shape[1]);
  if (!node.optional_input(kPositions)) {
    const Expr positions = step.first_query.squeeze({2, 3}) + index;
    // Padding after a chunk may lie beyond the tables.
    return node.optional_input(kQueryCounts) ? min(positions, step.last.squeeze({2, 3}))
                                             : positions;
  }
  const Expr given = node.input(kPositions).expect_shape(shape).cast(DType::kInt64);
  // For a prompt, every row counts up from the very first element.
  return select(step.is_prompt, given.flatten().take(0, index.like(0)) + index, given);
}

void rotate(Node& node, const Step& step, Heads& heads) {
  const bool interleaved = node.flag("rotary_interleaved");
  if (!node.flag("do_rotary")) {
    // The model builder may connect these whether or not they are used.
    for (const Input unused : {kCos, kSin, kPositions}) node.optional_input(unused);
    return;
  }
  const Expr positions =
      rotary_positions(node, step, {heads.queries.extent(0), heads.queries.extent(2)});
  const auto rows = [&](Input index) {
    const Expr table = node.ranked_input(index, 2, 2);
    return table.take(0, checked_index(positions, table.extent(0)));
  };
  const Expr cos = rows(kCos);
  const Expr sin = rows(kSin);
  const Dim keys = heads.keys.extent(2);
  heads.queries = rotated(heads.queries, cos, sin, interleaved);
  heads.keys = rotated(heads.keys, cos.slice(1, 0, keys), sin.slice(1, 0, keys), interleaved);
}

/// For each row: what it keeps of the past, then `fresh`, then zeros. It takes one pass.
Expr updated_cache(Node& node, const Step& step, const std::optional<Expr>& past, Expr fresh) {
  const Expr source = fresh.pad(2, 0, 1, 0);
  const auto shape_for = [&](const Dim& length) {
    return joined(fresh.extents(0, 2), {length, fresh.extent(3)});
  };
  const auto fresh_at = [&](const Dim& first, const Dim& count) {
    const Expr offset = node.iota(count).placed_at(2, 4) + first - step.kept;
    const Expr row = select((offset >= 0) & (offset < step.written), offset, fresh.extent(2));
    return node.wrap(node.builder().gather(source.value(), {0, 1, graph::kIndexed, 3},
                                           {row.value()}, shape_for(count)));
  };
  if (!past) return fresh_at(0, step.total);
  const Dim held = past->extent(2);
  const Expr old = past->expect_shape(shape_for(held));
  return concat({select(old.positions(2) < step.kept, old, fresh_at(0, held)),
                 fresh_at(held, max(step.total - held, 0))},
                2);
}

Expr visible_keys(Node& node, const Step& step, Expr scores) {
  const bool causal = node.flag("causal", true);
  const std::int64_t window = node.integer("local_window_size", -1);
  if (window == 0 || (window > 0 && !causal)) {
    fail(Code::kInvalidArgument,
         "'local_window_size' is {}, but must be -1, or positive in causal attention", window);
  }
  const Expr newest = causal ? min(step.first_query + scores.positions(2), step.last) : step.last;
  const Expr age = newest - scores.positions(3);
  return window > 0 ? (age >= 0) & (age < window) : age >= 0;
}

/// A sink is the score of one more key, whose value is zero.
Expr weights_with_sinks(Node& node, Expr scores) {
  const bool smooth = node.integer("smooth_softmax", -1) == 1;
  const std::optional<Expr> sinks = node.optional_input(kSinks);
  if (!sinks && !smooth) return attention_weights(scores);
  const Expr sink =
      sinks ? sinks->expect_shape({scores.extent(1)}).cast(scores.dtype()).placed_at(1, 4)
            : scores.like(0);
  return attention_weights(scores.pad(3, 0, 1, sink)).slice(3, 0, scores.extent(3));
}

}  // namespace

Outputs group_query_attention(Node& node) {
  refuse_special_caches(node);
  Heads heads = read_heads(node);
  std::optional<Expr> past_keys;
  std::optional<Expr> past_values;
  if (node.optional_input(kPastKeys) || node.optional_input(kPastValues)) {
    past_keys = node.ranked_input(kPastKeys, 4, 4);
    past_values = node.input(kPastValues).expect_shape(past_keys->shape());
  }
  const Step step = read_step(node, heads, past_keys ? past_keys->extent(2) : 0);
  heads.queries = normalized(node, heads.queries, kQueryNorm, "q_norm_epsilon");
  heads.keys = normalized(node, heads.keys, kKeyNorm, "k_norm_epsilon");
  rotate(node, step, heads);
  const Expr keys = updated_cache(node, step, past_keys, heads.keys);
  const Expr values = updated_cache(node, step, past_values, heads.values);

  Expr scores = attention_scores(heads.queries, keys.slice(2, 0, step.total), nonzero_scale(node));
  scores = soft_capped(scores, node.real("softcap", 0));
  if (const auto bias = node.optional_input(kBias)) scores = biased(scores, *bias);
  const Expr visible = visible_keys(node, step, scores);
  const Expr weights =
      weights_with_sinks(node, biased(scores, select(visible, scores.like(0), kHidden)));
  const DType dtype = node.input(kQueries).dtype();
  Data outputs = {merge_heads(attend(weights, values.slice(2, 0, step.total)).cast(dtype)), keys,
                  values};

  const std::int64_t stage = node.integer("qk_output", 0);
  if (stage < 0 || stage > 2) {
    fail(Code::kInvalidArgument, "'qk_output' must be from 0 to 2, but is {}", stage);
  }
  if (stage != 0) {
    outputs.emplace_back((stage == 1 ? select(visible, scores, 0) : weights).cast(dtype));
  }
  return outputs;
}

}  // namespace ingot::onnx
