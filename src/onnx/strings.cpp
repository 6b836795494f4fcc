#include "onnx/strings.h"

#include <numeric>

namespace ingot::onnx {

Datum string_constant(graph::Builder& builder, std::vector<std::string> words, const Shape& shape) {
  const Tensor positions(DType::kInt64, shape);
  const auto elements = positions.elements<std::int64_t>();
  std::iota(elements.begin(), elements.end(), 0);
  return {builder.constant(positions), std::make_shared<Vocabulary>(std::move(words))};
}

Datum stored_constant(graph::Builder& builder, const Tensor& tensor) {
  if (tensor.dtype() != DType::kBytes) return builder.constant(tensor);
  const auto texts = tensor.elements<std::string_view>();
  return string_constant(builder, {texts.begin(), texts.end()}, tensor.shape());
}

}  // namespace ingot::onnx
