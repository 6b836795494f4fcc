// From labels to other labels, and from scores to labelled scores.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/ops/ml/lookup.h"
#include "onnx/ops/ml/order_keys.h"
#include "onnx/ops/ml/scores.h"
#include "onnx/registry.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

Tensor tensor_of(const Strings& words) {
  return Tensor::of_bytes({std::ssize(words)},
                          std::vector<std::string_view>(words.begin(), words.end()));
}

template <typename T>
Tensor tensor_of(const std::vector<T>& numbers) {
  Tensor tensor(std::is_same_v<T, float> ? DType::kFloat32 : DType::kInt64, {std::ssize(numbers)});
  std::ranges::copy(numbers, tensor.elements<T>().begin());
  return tensor;
}

Strings words_of(const Tensor& tensor) {
  const auto words = tensor.elements<std::string_view>();
  return {words.begin(), words.end()};
}

/// Where each element of the input is among `keys`. Any NaN matches any other.
Expr find_keys(Node& node, const Tensor& keys, Repeats repeats) {
  if (keys.dtype() == DType::kBytes) return positions_of_strings(node, words_of(keys), repeats);
  const Expr x = node.input(0);
  if (x.dtype() != keys.dtype()) {
    fail(Code::kInvalidArgument, "the keys are {}, but the input is {}", name_of(keys.dtype()),
         name_of(x.dtype()));
  }
  Integers codes(keys.element_count());
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const graph::Scalar key = graph::load(keys, i);
    if (!is_float(key.dtype)) {
      codes[i] = key.integer;
    } else if (!std::isnan(key.real)) {
      codes[i] = static_cast<std::int64_t>(key_at_most(key.dtype, key.real));
    }
  }
  const Expr sought = is_float(x.dtype()) ? order_keys(x.widened(), false) : x;
  return positions_in(node, codes, sought.cast(DType::kInt64), repeats);
}

/// The default for values of this dtype, as a tensor of one element.
Tensor default_for(Node& node, DType dtype) {
  // Exporters also write the defaults of the other types.
  const auto* text = node.find<std::string>("default_string");
  const std::int64_t integer = node.integer("default_int64", -1);
  const bool is_encoder = !node.has<Strings>("cats_strings");
  const double real = is_encoder && node.opset() >= 2 ? node.real("default_float", -0.0F) : 0;
  const auto* given =
      is_encoder && node.opset() >= 4 ? node.find<Tensor>("default_tensor") : nullptr;
  if (given != nullptr) {
    if (given->dtype() != dtype || given->element_count() != 1) {
      fail(Code::kInvalidArgument, "'default_tensor' must have one element, of the values' type");
    }
    return given->reshaped({1});
  }
  if (dtype == DType::kBytes) return tensor_of(Strings{text != nullptr ? *text : "_Unused"});
  Tensor tensor(dtype, {1});
  graph::store(tensor, 0,
               is_float(dtype) ? graph::Scalar::from_real(dtype, real)
                               : graph::Scalar::from_integer(dtype, integer));
  return tensor;
}

Datum mapped(Node& node, const Tensor& keys, const Tensor& values, Repeats repeats) {
  if (keys.element_count() != values.element_count()) {
    fail(Code::kInvalidArgument, "there are {} keys, but {} values", keys.element_count(),
         values.element_count());
  }
  const Expr positions = find_keys(node, keys, repeats);
  const Tensor fallback = default_for(node, values.dtype());
  if (values.dtype() == DType::kBytes) {
    return {positions.value(),
            std::make_shared<Vocabulary>(joined(words_of(values), words_of(fallback)))};
  }
  const auto count = static_cast<std::int64_t>(values.element_count());
  const Tensor table = join_rows(std::array{values.reshaped({count}), fallback});
  return node.wrap(node.builder().constant(table)).take(0, positions);
}

/// From strings to integers or back, whichever the input calls for.
Datum mapped_either_way(Node& node, const Strings& words, const Integers& numbers) {
  return node.datum(0).as<Vocabulary>() != nullptr
             ? mapped(node, tensor_of(words), tensor_of(numbers), Repeats::kLast)
             : mapped(node, tensor_of(numbers), tensor_of(words), Repeats::kLast);
}

Outputs category_mapper(Node& node) {
  return mapped_either_way(node, node.required<Strings>("cats_strings"),
                           node.required<Integers>("cats_int64s"));
}

/// The one attribute that holds a LabelEncoder's "keys" or "values".
Tensor side_of(Node& node, const std::string& side) {
  std::vector<Tensor> given;
  if (const auto* list = node.find<Strings>(side + "_strings")) given.push_back(tensor_of(*list));
  if (const auto* list = node.find<Integers>(side + "_int64s")) given.push_back(tensor_of(*list));
  if (const auto* list = node.find<Floats>(side + "_floats")) given.push_back(tensor_of(*list));
  if (node.opset() >= 4) {
    if (const auto* tensor = node.find<Tensor>(side + "_tensor")) given.push_back(*tensor);
  }
  if (given.size() != 1) {
    fail(Code::kInvalidArgument, "just one attribute must list the {}, but {} do", side,
         given.size());
  }
  return given.front();
}

Outputs label_encoder(Node& node) {
  if (node.opset() >= 2) {
    const Tensor keys = side_of(node, "keys");
    return mapped(node, keys, side_of(node, "values"),
                  node.opset() >= 4 ? Repeats::kLast : Repeats::kFirst);
  }
  const auto words = node.required<Strings>("classes_strings");
  Integers positions(words.size());
  std::iota(positions.begin(), positions.end(), 0);
  return mapped_either_way(node, words, positions);
}

/// What ONNX makes a sequence of maps: one map for each row, from a column's label to its value.
class LabelledColumns final : public Object {
 public:
  explicit LabelledColumns(Labels names) : names_(std::move(names)) {}

  [[nodiscard]] std::string describe() const override { return "a sequence of maps"; }
  [[nodiscard]] std::optional<graph::OutputLabels> labels() const override {
    return graph::OutputLabels{names_, false};
  }

 private:
  Labels names_;
};

Outputs zip_map(Node& node) {
  Labels labels = class_labels(node, "classlabels_int64s");
  const Expr x = feature_rows(node);
  node.builder().require({graph::equal(x.extent(1), count_of(labels))},
                         "there are %d labels for %d columns", {count_of(labels), x.extent(1)});
  const Expr columns = x.expect_shape({x.extent(0), count_of(labels)});
  return Datum(columns.value(), std::make_shared<LabelledColumns>(std::move(labels)));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CategoryMapper", category_mapper},
    {"LabelEncoder", label_encoder},
    {"ZipMap", zip_map,
     "Its result can only be an output of the model, which is then "
     "[a tensor with labels](classical-models.md#labels)."},
});

}  // namespace

Operators ml_labels_operators() { return kOperators; }

}  // namespace ingot::onnx
