#include "onnx/ops/dot_product_attention.h"

#include "core/fail.h"

namespace ingot::onnx {

std::int64_t head_count(Node& node, std::string_view name) {
  const auto heads = node.required<std::int64_t>(name);
  if (heads < 1 || heads > INGOT_MAX_EXTENT) {
    fail(Code::kInvalidArgument, "'{}' is {}, but must be from 1 to {}", name, heads,
         INGOT_MAX_EXTENT);
  }
  return heads;
}

std::optional<double> nonzero_scale(Node& node) {
  const double scale = node.real("scale", 0);
  return scale != 0 ? std::optional(scale) : std::nullopt;
}

Dim share_of(graph::Builder& builder, const Dim& total, const Dim& parts) {
  if (total == parts) return 1;
  const Dim share = floor_div(total, max(parts, 1));
  builder.require({graph::equal(share * parts, total)},
                  "the heads do not fit: %d is not a multiple of %d", {total, parts});
  return builder.checked_extent(share);
}

Expr split_heads(Expr x, const Dim& heads) {
  const Dim size = share_of(x.builder(), x.extent(2), heads);
  return x.reshape({x.extent(0), x.extent(1), heads, size}).transpose({0, 2, 1, 3});
}

Expr merge_heads(Expr x) {
  return x.transpose({0, 2, 1, 3}).reshape({x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Expr after_past(const std::optional<Expr>& past, Expr fresh) {
  return past ? concat({*past, fresh}, 2) : fresh;
}

// A group's heads are more rows of one product, which so reads the shared head only once.
Expr matmul_by_groups(Expr a, Expr b) {
  const Dim group = share_of(a.builder(), a.extent(1), b.extent(1));
  const Expr rows = a.reshape({a.extent(0), b.extent(1), group * a.extent(2), a.extent(3)});
  return matmul(rows, b.expect_shape({a.extent(0), b.extent(1), a.extent(3), b.extent(3)}))
      .reshape({a.extent(0), a.extent(1), a.extent(2), b.extent(3)});
}

Expr scaled(Expr x, std::optional<double> scale, const Dim& head_size) {
  return scale ? x * *scale : x * (1 / sqrt(x.like(max(head_size, 1))));
}

Expr attention_scores(Expr queries, Expr keys, std::optional<double> scale) {
  const Expr products = matmul_by_groups(queries.widened(), keys.widened().transpose({0, 1, 3, 2}));
  return scaled(products, scale, queries.extent(3));
}

Expr soft_capped(Expr scores, double cap) {
  return cap > 0 ? (scores * (1 / cap)).apply(Fn::kTanh) * cap : scores;
}

Expr biased(Expr scores, Expr bias) {
  return scores + bias.cast(scores.dtype()).broadcast(scores.shape());
}

Expr attention_weights(Expr scores) {
  return {scores.builder(), scores.builder().softmax(scores.value(), {.axis = 3})};
}

Expr attend(Expr weights, Expr values) {
  return matmul_by_groups(weights, values.cast(weights.dtype()));
}

Expr rotated(Expr x, Expr cos, Expr sin, bool interleaved) {
  const Dim pairs = cos.extent(2);
  x.builder().require({graph::at_most(pairs * 2, x.extent(3))},
                      "%d elements are to be rotated, but a head has only %d",
                      {pairs * 2, x.extent(3)});
  const Expr wide = x.widened();
  const Expr real = wide.slice(3, 0, pairs, interleaved ? 2 : 1);
  const Expr imaginary = interleaved ? wide.slice(3, 1, pairs, 2) : wide.slice(3, pairs, pairs);
  const auto for_each_head = [&](Expr table) {
    return table.expect_shape({table.extent(0), x.extent(2), pairs})
        .cast(wide.dtype())
        .reshape({table.extent(0), 1, x.extent(2), pairs})
        .broadcast(real.shape());
  };
  cos = for_each_head(cos);
  sin = for_each_head(sin);
  std::vector<Expr> parts = {(real * cos - imaginary * sin).cast(x.dtype()),
                             (real * sin + imaginary * cos).cast(x.dtype())};
  if (interleaved) {
    const Expr both = concat({parts[0].placed_at(0, 5), parts[1].placed_at(0, 5)}, 4);
    parts = {both.reshape(joined(x.extents(0, 3), {pairs * 2}))};
  }
  const Dim rest = x.builder().checked_extent(x.extent(3) - pairs * 2);
  if (rest != 0) parts.push_back(x.slice(3, pairs * 2, rest));
  return concat(parts, 3).expect_shape(x.shape());
}

}  // namespace ingot::onnx
