#include "onnx/ops/microsoft/packed_attention.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "onnx/ops/dot_product_attention.h"

namespace ingot::onnx {
namespace {

/// `bounds` starts with each row's end. The starts follow, if it has two elements for each row.
/// With three and two more, the rest are running sums for packed sequences, which add nothing.
Expr keys_within(Expr bounds, Expr scores) {
  const Dim& batch = scores.extent(0);
  const Dim& count = bounds.extent(0);
  const Expr key = scores.positions(3);
  if (count == batch) return key < bounds.placed_at(0, 4);
  bounds.builder().require(
      {graph::equal(count, batch), graph::equal(count, batch * 2),
       graph::equal(count, batch * 3 + 2)},
      "the mask has %d elements, but must have 1 or 2 for each of %d rows, or 3 and 2 more",
      {count, batch});
  const Dim has_starts = indicator_equal(count, batch * 2);
  const Expr starts = bounds.slice(0, batch * has_starts, batch) * has_starts;
  return (key >= starts.placed_at(0, 4)) & (key < bounds.slice(0, 0, batch).placed_at(0, 4));
}

Expr unmasked_keys(Expr mask, Expr scores, const Dim& past_length) {
  if (!is_integer(mask.dtype()) || mask.rank() < 1 || mask.rank() > 4) {
    fail(Code::kInvalidArgument, "the mask must be integers of rank 1 to 4, but is {}{}",
         name_of(mask.dtype()), graph::to_string(mask.shape()));
  }
  if (mask.rank() == 1) return keys_within(mask.cast(DType::kInt64), scores);
  const Dim& queries = scores.extent(2);
  const Dim& keys = scores.extent(3);
  if (mask.rank() == 2) return mask.reshape({mask.extent(0), 1, 1, mask.extent(1)}) > 0;
  if (mask.rank() == 3) {
    return mask.reshape({mask.extent(0), 1, mask.extent(1), mask.extent(2)}) > 0;
  }
  // Megatron's mask is made once, for the longest sequence.
  const Dim needed = max(keys, past_length + queries);
  const Dim covered = min(mask.extent(2), mask.extent(3));
  mask.builder().require({graph::at_most(needed, covered)},
                         "the mask covers %d positions, but there are %d", {covered, needed});
  return mask.slice(2, past_length, queries).slice(3, 0, keys) > 0;
}

/// The sizes of the queries, the keys and the values.
Dims hidden_sizes(Node& node, Expr projected) {
  const auto* given = node.find<Integers>("qkv_hidden_sizes");
  if (given == nullptr) return Dims(3, share_of(node.builder(), projected.extent(2), 3));
  check_length("qkv_hidden_sizes", given->size(), 3);
  if (std::ranges::min(*given) < 1) {
    fail(Code::kInvalidArgument, "'qkv_hidden_sizes' must be positive, but is [{}]",
         fmt::join(*given, ", "));
  }
  Dims sizes(given->begin(), given->end());
  const Dim sum = sizes[0] + sizes[1] + sizes[2];
  node.builder().require({graph::equal(sum, projected.extent(2))},
                         "'qkv_hidden_sizes' adds up to %d, but the weights have %d columns",
                         {sum, projected.extent(2)});
  return sizes;
}

/// The angles of GPT-NeoX, [1, length, pairs], for the positions from `first` on.
Expr rotary_angles(Node& node, Expr x, const Dim& first) {
  constexpr double kBase = 10000;
  const std::int64_t given = node.integer("rotary_embedding_dim", 0);
  const Dim pairs = share_of(node.builder(), given != 0 ? Dim(given) : x.extent(3), 2);
  const Expr fractions = node.iota(pairs).cast(DType::kFloat64) / pairs;
  const Expr positions = (node.iota(x.extent(2)) + first).cast(DType::kFloat64);
  return positions.placed_at(1, 3) * exp(fractions * -std::log(kBase));
}

}  // namespace

Expr masked_scores(Node& node, Expr scores, const AttentionMasks& masks, const Dim& past_length) {
  const double filter = node.real("mask_filter_value", -10000);
  std::optional<Expr> bias;
  if (masks.mask_index) {
    bias = select(unmasked_keys(*masks.mask_index, scores, past_length), scores.like(0), filter);
  }
  if (node.flag("unidirectional")) {
    const Expr query = scores.positions(2);
    Expr visible = scores.positions(3) <= query + past_length;
    // ONNX Runtime shows the last query every key, however many there are.
    if (scores.extent(3) != past_length + scores.extent(2)) {
      visible = visible | equal(query, scores.extent(2) - 1);
    }
    bias = select(visible, bias.value_or(scores.like(0)),
                  double{std::numeric_limits<float>::lowest()});
  }
  if (masks.bias) scores = biased(scores, *masks.bias);
  return bias ? biased(scores, *bias) : scores;
}

Outputs packed_attention(Node& node, Expr projected, const AttentionMasks& masks,
                         const std::optional<Expr>& past) {
  if (node.flag("past_present_share_buffer")) {
    fail(Code::kUnsupported, "'past_present_share_buffer' is not supported");
  }
  if (projected.rank() != 3 || (past && past->rank() != 5)) {
    fail(Code::kInvalidArgument, "the input must have rank 3, and the past rank 5");
  }
  const std::int64_t heads = head_count(node, "num_heads");
  const Dims sizes = hidden_sizes(node, projected);
  Expr queries = split_heads(projected.slice(2, 0, sizes[0]), heads);
  Expr keys = split_heads(projected.slice(2, sizes[0], sizes[1]), heads);
  Expr values = split_heads(projected.slice(2, sizes[0] + sizes[1], sizes[2]), heads);
  const Dim past_length = past ? past->extent(3) : 0;
  if (node.flag("do_rotary")) {
    const Expr angles = rotary_angles(node, queries, past_length);
    const Expr cos = angles.apply(Fn::kCos);
    const Expr sin = angles.apply(Fn::kSin);
    queries = rotated(queries, cos, sin, false);
    keys = rotated(keys, cos, sin, false);
  } else {
    node.ignore("rotary_embedding_dim");
  }

  Datum present;
  if (past || node.needs_output(1)) {
    Expr both = concat({keys.placed_at(1, 5), values.placed_at(1, 5)}, 0);
    if (past) {
      both = concat({past->cast(both.dtype()), both}, 3);
      keys = both.slice(0, 0, 1).squeeze({0});
      values = both.slice(0, 1, 1).squeeze({0});
    }
    present = both;
  }
  const Expr scores =
      masked_scores(node, attention_scores(queries, keys, nonzero_scale(node)), masks, past_length);
  return {merge_heads(attend(attention_weights(scores), values).cast(projected.dtype())), present};
}

}  // namespace ingot::onnx
