#include "onnx/ops/ml/scores.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "core/fail.h"
#include "onnx/ops/arg_extremum.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

Expr softmax(Expr scores) {
  return {scores.builder(), scores.builder().softmax(scores.value(), {.axis = 1})};
}

Expr softmax_of_nonzero(Expr scores) {
  constexpr double kAsGoodAsZero = 1e-7;
  const Expr zero = abs(scores) <= kAsGoodAsZero;
  return select(zero, 0, softmax(select(zero, -std::numeric_limits<double>::infinity(), scores)));
}

// By Winitzki's approximation of the inverse error function, since ONNX's reference and ONNX
// Runtime both use it. It cancels near one half, hence float64.
Expr probit(Expr probability) {
  constexpr double kShape = 0.147;
  const Expr x = probability.cast(DType::kFloat64) * 2 - 1;
  const Expr logarithm = log((1 - x) * (1 + x));
  const Expr shifted = logarithm / 2 + 2 / (std::numbers::pi * kShape);
  const Expr size = sqrt(2 * abs(sqrt(shifted * shifted - logarithm / kShape) - shifted));
  return select(x < 0, -size, size).cast(probability.dtype());
}

}  // namespace

Expr feature_rows(Node& node) {
  const Expr x = node.ranked_input(0, 1, 2);
  return x.rank() == 1 ? x.placed_at(1, 2) : x;
}

Expr matrix_of(const Node& node, std::string_view name, const Floats& elements, std::int64_t rows) {
  if (rows < 1 || elements.empty() || std::ssize(elements) % rows != 0) {
    fail(Code::kInvalidArgument, "the {} elements of '{}' do not make {} rows", elements.size(),
         name, rows);
  }
  return node.vector(elements).reshape({rows, std::ssize(elements) / rows});
}

PostTransform post_transform_of(Node& node) {
  const std::initializer_list<std::string_view> names = {"NONE", "SOFTMAX", "LOGISTIC",
                                                         "SOFTMAX_ZERO", "PROBIT"};
  const std::string_view name = node.choice("post_transform", names);
  return static_cast<PostTransform>(std::ranges::find(names, name) - names.begin());
}

Expr transformed(Expr scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::kSoftmax:
      return softmax(scores);
    case PostTransform::kLogistic:
      return scores.apply(Fn::kSigmoid);
    case PostTransform::kSoftmaxZero:
      return softmax_of_nonzero(scores);
    case PostTransform::kProbit:
      return probit(scores);
    case PostTransform::kNone:
      break;
  }
  return scores;
}

Expr both_classes(const Node& node, Expr score, PostTransform transform, bool is_probability) {
  if (transform != PostTransform::kNone) is_probability = transform == PostTransform::kProbit;
  const Expr both = score * node.vector(Floats{-1, 1});
  return transformed(is_probability ? both + node.vector(Floats{1, 0}) : both, transform);
}

Labels class_labels(Node& node, std::string_view integers_name) {
  const auto* integers = node.find<Integers>(integers_name);
  const auto* strings = node.find<Strings>("classlabels_strings");
  const bool has_integers = integers != nullptr && !integers->empty();
  const bool has_strings = strings != nullptr && !strings->empty();
  if (has_integers && !has_strings) return *integers;
  if (has_strings && !has_integers) return *strings;
  fail(Code::kInvalidArgument, "just one of '{}' and 'classlabels_strings' must list the labels",
       integers_name);
}

std::int64_t count_of(const Labels& labels) {
  return std::visit([](const auto& list) { return std::ssize(list); }, labels);
}

Datum labels_at(const Node& node, const Labels& labels, Expr positions) {
  positions = positions.cast(DType::kInt64).squeeze({1});
  if (const auto* integers = std::get_if<Integers>(&labels)) {
    return node.vector(*integers).take(0, positions);
  }
  return {positions.value(), std::make_shared<Vocabulary>(std::get<Strings>(labels))};
}

Datum best_labels(const Node& node, const Labels& labels, Expr scores) {
  if (labels == Labels(Integers{1})) return labels_at(node, Integers{0, 1}, scores > 0);
  return labels_at(node, labels, arg_extremum(scores, Fn::kMax, 1, false));
}

}  // namespace ingot::onnx
