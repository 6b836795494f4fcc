// Tensors of strings. All the strings that one can hold are known when the model is compiled, so
// it is an int64 tensor of positions in a list of them.
#pragma once

#include "onnx/datum.h"

namespace ingot::onnx {

struct Vocabulary final : Object {
  explicit Vocabulary(std::vector<std::string> all) : words(std::move(all)) {}

  [[nodiscard]] std::string describe() const override { return "a tensor of strings"; }
  [[nodiscard]] std::optional<graph::OutputLabels> labels() const override {
    return graph::OutputLabels{words, true};
  }

  std::vector<std::string> words;  ///< One may occur more than once.
};

/// The tensor of `shape` that holds `words`.
Datum string_constant(graph::Builder& builder, std::vector<std::string> words, const Shape& shape);
/// A tensor as a file stores it, of strings or of numbers.
Datum stored_constant(graph::Builder& builder, const Tensor& tensor);

}  // namespace ingot::onnx
