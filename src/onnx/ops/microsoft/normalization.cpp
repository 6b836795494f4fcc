// ONNX Runtime's normalisations, each fused with the sums that come before it.
#include <array>

#include "core/fail.h"
#include "onnx/ops/checked_index.h"
#include "onnx/ops/standard_call.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

float epsilon(Node& node, float fallback = 1e-12F) {
  return static_cast<float>(node.real("epsilon", fallback));
}

/// An input with one element for each position on the last axis of `x`, in its dtype.
Expr per_feature(Node& node, int index, Expr x) {
  return node.float_input(index).expect_shape({x.shape().back()}).cast(x.dtype());
}

/// Without `center` there is no beta, and the bias takes its place among the inputs.
template <bool center>
Outputs skip_layer_normalization(Node& node) {
  constexpr int kBias = center ? 4 : 3;
  const Expr x = node.float_input(0, 1);
  Expr sum = x.widened() + node.float_input(1).widened().broadcast(x.shape());
  if (node.optional_input(kBias)) sum = sum + per_feature(node, kBias, sum);
  const double small = epsilon(node);
  Expr y = node.wrap(node.builder().normalize(sum.value(), {small, center}));
  y = y * per_feature(node, 2, sum);
  if (center && node.optional_input(3)) y = y + per_feature(node, 3, sum);

  const Axes last = {x.rank() - 1};
  const Expr mean =
      center ? sum.mean(last) : sum.like(0).broadcast(joined(x.extents(0, x.rank() - 1), {1}));
  const Expr deviation = sum - mean;
  const Expr inverse_spread = 1 / sqrt((deviation * deviation).mean(last) + small);
  return {y.cast(x.dtype()), mean.cast(DType::kFloat32), inverse_spread.cast(DType::kFloat32),
          sum.cast(x.dtype())};
}

Outputs embed_layer_normalization(Node& node) {
  node.ignore("mask_index_type");  // It only tells shape inference whether there is a mask index.
  const Expr words = node.ranked_input(0, 2, 2);
  const Dim width = node.ranked_input(2, 2, 2).extent(1);
  const auto embedded = [&](Expr ids, int table_index) {
    const Expr table = node.float_input(table_index, 2);
    return table.expect_shape({table.extent(0), width})
        .take(0, checked_index(ids, table.extent(0)).broadcast(words.shape()))
        .widened();
  };
  Expr sum = embedded(words, 2);
  sum = sum + embedded(node.optional_input(8).value_or(words.positions(1)), 3);
  if (node.optional_input(1) || node.optional_input(4)) sum = sum + embedded(node.input(1), 4);
  const Expr y = call_standard("LayerNormalization",
                               {sum, per_feature(node, 5, sum), per_feature(node, 6, sum)},
                               {{"epsilon", epsilon(node)}});

  Expr lengths = node.scalar(DType::kInt32, 0).broadcast({words.extent(0)});
  if (const auto mask = node.optional_input(7)) {
    lengths = equal(mask->expect_shape(words.shape()), 1).cast(DType::kInt32).sum({1}).squeeze({1});
  }
  const DType dtype = node.input(2).dtype();
  return {y.cast(dtype), lengths, sum.cast(dtype)};
}

/// The image with its channels first, in float32.
Expr image_input(Node& node) {
  node.ranked_input(0, 4, 4);
  const Expr x = node.float_input(0).widened();
  return node.flag("channels_last", true) ? x.transpose({0, 3, 1, 2}) : x;
}

/// The reverse of image_input.
Expr image_output(Node& node, Expr y) {
  y = y.cast(node.input(0).dtype());
  return node.flag("channels_last", true) ? y.transpose({0, 2, 3, 1}) : y;
}

Expr normalize_groups(Node& node, Expr x) {
  const Expr y = call_standard(
      "GroupNormalization", {x, node.input(1), node.input(2)},
      {{"num_groups", node.required<std::int64_t>("groups")}, {"epsilon", epsilon(node, 1e-5F)}});
  return image_output(node, node.flag("activation") ? call_standard("Swish", {y}) : y);
}

Outputs group_norm(Node& node) { return normalize_groups(node, image_input(node)); }

Outputs skip_group_norm(Node& node) {
  Expr sum = image_input(node);
  Expr skip = node.ranked_input(3, 2, 4).widened();
  if (skip.rank() == 4 && node.flag("channels_last", true)) skip = skip.transpose({0, 3, 1, 2});
  sum = sum + skip.placed_at(0, 4).broadcast(sum.shape());
  if (const auto bias = node.optional_input(4)) {
    sum = sum + bias->expect_shape({sum.extent(1)}).widened().placed_at(1, 4);
  }
  return {normalize_groups(node, sum), image_output(node, sum)};
}

/// Rows of the bias serve the rows of the data in turn, or each several neighbouring ones.
Outputs bias_softmax(Node& node) {
  const Expr x = node.float_input(0, 1);
  const int axis = node.axis(x.rank(), 1);
  const Dim length = product(x.extents(axis, x.rank()));
  const Dim rows = product(x.extents(0, axis));
  const Expr bias = node.float_input(1).widened();
  const auto quotient = [](const Dim& a, const Dim& b) {
    return exact_div(a, b == 0 ? 1 : b).value_or(floor_div(a, max(b, 1)));
  };
  const Dim own_rows = quotient(bias.size(), length);
  const Dim repeats = quotient(rows, own_rows);
  const bool inner = node.required<std::int64_t>("is_inner_broadcast") != 0;
  const Expr sum =
      inner ? x.widened().reshape({own_rows, repeats, length}) + bias.reshape({own_rows, 1, length})
            : x.widened().reshape({repeats, own_rows, length}) + bias.reshape({own_rows, length});
  return call_standard("Softmax", {sum}).reshape(x.shape()).cast(x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BiasSoftmax", bias_softmax},
    {"EmbedLayerNormalization", embed_layer_normalization},
    {"GroupNorm", group_norm},
    {"SkipGroupNorm", skip_group_norm},
    {"SkipLayerNormalization", skip_layer_normalization<true>},
    {"SkipSimplifiedLayerNormalization", skip_layer_normalization<false>},
});

}  // namespace

Operators microsoft_normalization_operators() { return kOperators; }

}  // namespace ingot::onnx
