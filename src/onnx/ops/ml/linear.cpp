// The domain ai.onnx.ml, as far as linear models and scikit-learn's pipelines use it.
#include <array>

#include "core/fail.h"
#include "onnx/ops/arg_extremum.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs array_feature_extractor(Node& node) {
  const Expr x = node.ranked_input(0, 1);
  const Expr taken = x.take(x.rank() - 1, node.input(1).flatten());
  return x.rank() == 1 ? taken.placed_at(1, 2) : taken;
}

Outputs scaler(Node& node) {
  Expr x = node.ranked_input(0, 1, 2);
  if (x.dtype() != DType::kFloat64) x = x.cast(DType::kFloat32);
  const auto parameter = [&](std::string_view name) {
    return node.vector(node.required<Floats>(name)).cast(x.dtype()).broadcast(x.shape());
  };
  const Expr centered = x - parameter("offset");
  return (centered * parameter("scale")).cast(DType::kFloat32);
}

Outputs normalizer(Node& node) {
  const Expr x = node.ranked_input(0, 1, 2).cast(DType::kFloat32);
  const Axes row = {x.rank() - 1};
  const std::string_view kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Expr norm = kind == "MAX"  ? x.reduce(Fn::kMax, row)
                    : kind == "L1" ? abs(x).sum(row)
                                   : sqrt((x * x).sum(row));
  return select(equal(norm, 0), x, x / norm);
}

/// [rows, targets]. The coefficients are one row for each target.
Expr linear_scores(Node& node, std::int64_t targets) {
  Expr x = node.ranked_input(0, 1, 2).cast(DType::kFloat32);
  if (x.rank() == 1) x = x.placed_at(1, 2);
  const auto coefficients = node.required<Floats>("coefficients");
  if (targets < 1 || std::ssize(coefficients) % targets != 0) {
    fail(Code::kInvalidArgument, "{} coefficients cannot be shared among {} targets",
         coefficients.size(), targets);
  }
  const Expr weights =
      node.vector(coefficients).reshape({targets, std::ssize(coefficients) / targets});
  const Expr scores = matmul(x, weights.transpose({1, 0}));
  const auto* intercepts = node.find<Floats>("intercepts");
  if (intercepts == nullptr) return scores;
  check_length("intercepts", intercepts->size(), targets);
  return scores + node.vector(*intercepts);
}

Expr post_transform(Node& node, Expr scores) {
  const auto kind =
      node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (kind == "NONE") return scores;
  if (kind == "LOGISTIC") return scores.apply(Fn::kSigmoid);
  if (kind == "SOFTMAX") return node.wrap(node.builder().softmax(scores.value(), {.axis = 1}));
  fail(Code::kUnsupported, "the post_transform {} is not supported", kind);
}

Outputs linear_regressor(Node& node) {
  return post_transform(node, linear_scores(node, node.integer("targets", 1)));
}

Outputs linear_classifier(Node& node) {
  if (node.find<std::vector<std::string>>("classlabels_strings") != nullptr) {
    fail(Code::kUnsupported, "labels that are strings are not supported");
  }
  node.ignore("multi_class");  // It only records how the model was fitted.
  const auto labels = node.required<Integers>("classlabels_ints");
  const auto* intercepts = node.find<Floats>("intercepts");
  if (labels.size() == 2 && intercepts != nullptr && intercepts->size() == 1) {
    fail(Code::kUnsupported, "one score for two classes is not supported");
  }
  const Expr scores = linear_scores(node, std::ssize(labels));
  const Expr best = arg_extremum(scores, Fn::kMax, 1, false).squeeze({1});
  return {node.vector(labels).take(0, best), post_transform(node, scores)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ArrayFeatureExtractor", array_feature_extractor},
    {"LinearClassifier", linear_classifier},
    {"LinearRegressor", linear_regressor},
    {"Normalizer", normalizer},
    {"Scaler", scaler},
});

}  // namespace

Operators ml_linear_operators() { return kOperators; }

}  // namespace ingot::onnx
