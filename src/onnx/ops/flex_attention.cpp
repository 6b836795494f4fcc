// Attention whose scores and weights pass through subgraphs.
#include <array>

#include "core/fail.h"
#include "onnx/ops/dot_product_attention.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Expr heads_input(Node& node, int index) {
  node.ranked_input(index, 4, 4);
  return node.float_input(index);
}

/// `x` after the subgraph `name`, if the node has one, which works in `precision`.
Expr modified(Node& node, std::string_view name, Expr x, DType precision) {
  const auto* subgraph = node.find<Subgraph>(name);
  if (subgraph == nullptr) return x;
  const Data results = node.expand(**subgraph, node.builder(), {x.cast(precision)});
  if (results.size() != 1 || results[0].object != nullptr || results[0].value->dtype != precision) {
    fail(Code::kInvalidArgument, "'{}' must give one tensor of {}", name, name_of(precision));
  }
  return node.wrap(results[0].value).expect_shape(x.shape()).cast(x.dtype());
}

Outputs flex_attention(Node& node) {
  const Expr queries = heads_input(node, 0);
  const auto* scale = node.find<float>("scale");
  Expr scores = attention_scores(queries, heads_input(node, 1),
                                 scale != nullptr ? std::optional<double>(*scale) : std::nullopt);
  const DType precision = node.dtype("softmax_precision").value_or(scores.dtype());
  if (!is_float(precision)) {
    fail(Code::kInvalidArgument, "'softmax_precision' must be a float, but is {}",
         name_of(precision));
  }
  if (precision == DType::kFloat64) scores = scores.cast(precision);
  const Expr weights = attention_weights(modified(node, "score_mod", scores, precision));
  return attend(modified(node, "prob_mod", weights, precision), heads_input(node, 2))
      .cast(queries.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"FlexAttention", flex_attention},
});

}  // namespace

Operators flex_attention_operators() { return kOperators; }

}  // namespace ingot::onnx
