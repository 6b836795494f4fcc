// Arrays that come without the protocol's description of them. These throw an Error for the client.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "server/protocol/request_builder.h"

namespace ingot::server::sagemaker {

/// The inputs that a body without names fills: those that the model requires, or else all.
std::vector<const TensorSpec*> unnamed_inputs(const Model& model);
/// Throws unless there is just one of those. `body` says what was sent, as in "an NPY body".
const TensorSpec& only_input(const Model& model, std::string_view body);

/// The shape that the input takes an array in: its own, or with an axis of 1 that it plainly lacks.
/// An array `of_rows` has the leading one already.
Shape completed_shape(Shape shape, const TensorSpec& input, bool of_rows = false);

/// The numbers in the input's dtype. They are rounded to a float's, and must fit any other exactly.
Tensor converted(const Tensor& numbers, const TensorSpec& input);
/// 16-bit floats as float32, and any other tensor as it is.
Tensor widened(const Tensor& tensor);
/// The same for a reply in text. Throws a MediaError if that would be a flood of empty rows.
Tensor printable(const ReplyOutput& output);

/// The leading extent of the outputs, a scalar's being 1. Throws a MediaError if they differ in it.
std::size_t common_rows(std::span<const ReplyOutput> outputs, std::string_view body);

}  // namespace ingot::server::sagemaker
