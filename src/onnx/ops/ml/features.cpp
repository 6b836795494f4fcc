// The steps of a pipeline that come before its model.
#include <array>
#include <cmath>

#include "core/fail.h"
#include "onnx/ops/ml/lookup.h"
#include "onnx/ops/selection.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs array_feature_extractor(Node& node) {
  const Expr x = node.moved_input(0);
  const Expr taken = x.take(checked_axis(-1, x.rank()), node.input(1).flatten());
  return x.rank() == 1 ? taken.placed_at(1, 2) : taken;
}

Outputs binarizer(Node& node) {
  const Expr x = node.input(0);
  const Expr real = is_float(x.dtype()) ? x.widened() : x.cast(DType::kFloat64);
  return (real > node.real("threshold", 0)).cast(x.dtype());
}

Outputs feature_vectorizer(Node& node) {
  const auto widths = node.required<Integers>("inputdimensions");
  check_length("inputdimensions", widths.size(), std::max(node.input_count(), 1));
  std::vector<Expr> parts;
  for (int i = 0; i < std::ssize(widths); ++i) {
    if (widths[i] < 0 || widths[i] > INGOT_MAX_EXTENT) {
      fail(Code::kInvalidArgument, "'inputdimensions' has the impossible size {}", widths[i]);
    }
    Expr x = node.ranked_input(i, 1).cast(DType::kFloat32);
    if (x.rank() == 1) x = x.placed_at(1, 2);
    x = x.reshape({x.extent(0), graph::product(x.extents(1, x.rank()))});
    const Dim kept = min(x.extent(1), Dim(widths[i]));
    const Dim missing = node.builder().checked_extent(widths[i] - kept);
    parts.push_back(
        x.slice(1, 0, kept).pad(1, 0, missing, 0).expect_shape({x.extent(0), widths[i]}));
  }
  return concat(parts, 1);
}

Outputs imputer(Node& node) {
  const Expr x = node.ranked_input(0, 1);
  const double real = node.real("replaced_value_float", 0);
  const std::int64_t integer = node.integer("replaced_value_int64", 0);
  if (is_float(x.dtype())) {
    const Expr values = node.vector(node.required<Floats>("imputed_value_floats"));
    return select(std::isnan(real) ? is_nan(x) : equal(x, real),
                  values.cast(x.dtype()).broadcast(x.shape()), x);
  }
  const Expr values = node.vector(node.required<Integers>("imputed_value_int64s"));
  return select(equal(x.cast(DType::kInt64), node.vector(Integers{integer})),
                values.cast(x.dtype()).broadcast(x.shape()), x);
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

Outputs one_hot_encoder(Node& node) {
  const auto* words = node.find<Strings>("cats_strings");
  const auto* numbers = node.find<Integers>("cats_int64s");
  const std::int64_t word_count = words != nullptr ? std::ssize(*words) : 0;
  const std::int64_t number_count = numbers != nullptr ? std::ssize(*numbers) : 0;
  if ((word_count == 0) == (number_count == 0)) {
    fail(Code::kInvalidArgument,
         "just one of 'cats_int64s' and 'cats_strings' must list the categories");
  }
  const Expr found =
      word_count > 0
          ? positions_of_strings(node, *words, Repeats::kLast)
          : positions_in(node, *numbers, node.input(0).cast(DType::kInt64), Repeats::kLast);
  const std::int64_t count = word_count + number_count;
  if (!node.flag("zeros", true)) {
    require_all(found < count,
                "the input has an unknown category. With 'zeros' = 1 it would be encoded as zeros");
  }
  return equal(found.placed_at(0, found.rank() + 1), node.iota(count)).cast(DType::kFloat32);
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

constexpr auto kOperators = std::to_array<Operator>({
    {"ArrayFeatureExtractor", array_feature_extractor},
    {"Binarizer", binarizer},
    {"FeatureVectorizer", feature_vectorizer},
    {"Imputer", imputer},
    {"Normalizer", normalizer},
    {"OneHotEncoder", one_hot_encoder},
    {"Scaler", scaler},
});

}  // namespace

Operators ml_features_operators() { return kOperators; }

}  // namespace ingot::onnx
