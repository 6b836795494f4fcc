// Linear models.
#include <array>

#include "core/fail.h"
#include "onnx/ops/ml/scores.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// [rows, targets]. The coefficients are one row for each target.
Expr linear_scores(Node& node, std::int64_t targets) {
  const Expr x = feature_rows(node).cast(DType::kFloat32);
  const Expr weights =
      matrix_of(node, "coefficients", node.required<Floats>("coefficients"), targets);
  const Expr scores = matmul(x, weights.transpose({1, 0}));
  const auto* intercepts = node.find<Floats>("intercepts");
  if (intercepts == nullptr || intercepts->empty()) return scores;
  check_length("intercepts", intercepts->size(), targets);
  return scores + node.vector(*intercepts);
}

Outputs linear_regressor(Node& node) {
  return transformed(linear_scores(node, node.integer("targets", 1)), post_transform_of(node));
}

bool has_one_score(Node& node) {
  if (const auto* intercepts = node.find<Floats>("intercepts");
      intercepts != nullptr && !intercepts->empty()) {
    return intercepts->size() == 1;
  }
  return feature_rows(node).extent(1) == std::ssize(node.required<Floats>("coefficients"));
}

Outputs linear_classifier(Node& node) {
  node.ignore("multi_class");  // It only records how the model was fitted.
  const Labels labels = class_labels(node, "classlabels_ints");
  const PostTransform transform = post_transform_of(node);
  if (count_of(labels) == 2 && has_one_score(node)) {
    const Expr score = linear_scores(node, 1);
    return {labels_at(node, labels, score > 0), both_classes(node, score, transform, true)};
  }
  const Expr scores = linear_scores(node, count_of(labels));
  return {best_labels(node, labels, scores), transformed(scores, transform)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"LinearClassifier", linear_classifier},
    {"LinearRegressor", linear_regressor},
});

}  // namespace

Operators ml_linear_operators() { return kOperators; }

}  // namespace ingot::onnx
