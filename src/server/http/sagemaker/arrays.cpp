#include "server/http/sagemaker/arrays.h"

#include <cmath>
#include <limits>
#include <utility>

#include "server/http/sagemaker/media_types.h"
#include "server/protocol/datatype.h"
#include "server/protocol/numbers.h"
#include "server/tensor_specs.h"

namespace ingot::server::sagemaker {
namespace {

/// Returns whether `To` can hold the value.
template <typename To, typename From>
bool convert(From value, To& result) {
  using Limits = std::numeric_limits<To>;
  bool fits = true;
  if constexpr (std::same_as<To, bool>) {
    fits = value == 0 || value == 1;
  } else if constexpr (std::integral<To> && std::integral<From>) {
    fits = std::in_range<To>(value);
  } else if constexpr (std::integral<To>) {
    // Both bounds are powers of two, and so exact.
    fits = value == std::trunc(value) && value >= static_cast<From>(Limits::min()) &&
           value < std::ldexp(From{1}, Limits::digits);
  }
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here.
  if (fits) result = static_cast<To>(value);
  return fits && (!std::isinf(result) || std::isinf(value));
}

template <typename From>
void convert_all(std::span<const From> values, const Tensor& result, const TensorSpec& input) {
  const auto refuse = [&](std::size_t index) {
    fail(Code::kInvalidArgument, "input '{}': element {} is {}, which {} cannot hold", input.name,
         index, values[index], datatype_of(input.dtype));
  };
  if (has_json_form(input.dtype)) {
    with_element_type(input.dtype, [&]<typename To>(To) {
      const std::span<To> results = result.elements<To>();
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (!convert(values[i], results[i])) refuse(i);
      }
    });
    return;
  }
  const NarrowFloat narrow(input.dtype);
  const std::span bits = result.elements<std::uint16_t>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    bits[i] = narrow.encode(static_cast<double>(values[i]));
    if (std::isinf(narrow.decode(bits[i])) && !std::isinf(values[i])) refuse(i);
  }
}

std::int64_t rows_in(const ReplyOutput& output) {
  return output.tensor.shape().empty() ? 1 : output.tensor.shape()[0];
}

}  // namespace

std::vector<const TensorSpec*> unnamed_inputs(const Model& model) {
  const bool all = std::ranges::all_of(model.inputs, &TensorSpec::optional);
  std::vector<const TensorSpec*> inputs;
  for (const TensorSpec& input : model.inputs) {
    if (all || !input.optional) inputs.push_back(&input);
  }
  if (inputs.empty()) {
    fail(Code::kInvalidArgument, "model '{}' has no inputs: send the JSON {{}}", model.name);
  }
  return inputs;
}

const TensorSpec& only_input(const Model& model, std::string_view body) {
  const std::vector<const TensorSpec*> inputs = unnamed_inputs(model);
  if (inputs.size() > 1) {
    fail(Code::kInvalidArgument,
         "{} is one input, but model '{}' has '{}'. Send a JSON object with those names", body,
         model.name, fmt::join(std::views::transform(inputs, &TensorSpec::name), "', '"));
  }
  return *inputs[0];
}

Shape completed_shape(Shape shape, const TensorSpec& input, bool of_rows) {
  const std::size_t rank = input.shape.size();
  if (const Shape ones(rank, 1); shape.empty() && fits(ones, input.shape)) return ones;
  if (shape.size() + 1 != rank) return shape;
  if (rank == 2 && input.shape[1].size == 1) return {shape[0], 1};
  Shape one_row = shape;
  one_row.insert(one_row.begin(), 1);
  return !of_rows && fits(one_row, input.shape) ? one_row : shape;
}

Tensor converted(const Tensor& numbers, const TensorSpec& input) {
  if (numbers.dtype() == input.dtype) return numbers;
  Tensor result(input.dtype, numbers.shape());
  visit_numbers(numbers, [&](auto values) { convert_all(values, result, input); });
  return result;
}

Tensor widened(const Tensor& tensor) {
  return has_json_form(tensor.dtype()) ? tensor : converted(tensor, {.dtype = DType::kFloat32});
}

Tensor printable(const ReplyOutput& output) {
  // A tensor without elements costs its sender nothing, whatever its other extents.
  constexpr std::size_t kMostEmptyRows = 1 << 20;
  const Shape& shape = output.tensor.shape();
  const auto empty_axis = std::ranges::find(shape, 0);
  if (empty_axis != shape.end() &&
      byte_size(DType::kUInt8, {shape.begin(), empty_axis}) > kMostEmptyRows) {
    throw MediaError(MediaError::kNotAcceptable,
                     fmt::format("output '{}' has too many empty rows to print. Ask for {}",
                                 output.name, media_type_of(Format::kNpy)));
  }
  return widened(output.tensor);
}

std::size_t common_rows(std::span<const ReplyOutput> outputs, std::string_view body) {
  if (outputs.empty()) return 0;
  for (const ReplyOutput& output : outputs) {
    if (rows_in(output) == rows_in(outputs[0])) continue;
    throw MediaError(MediaError::kNotAcceptable,
                     fmt::format("{} needs as many rows of each output, but '{}' has {} and '{}' "
                                 "has {}. Ask for {}",
                                 body, outputs[0].name, rows_in(outputs[0]), output.name,
                                 rows_in(output), media_type_of(Format::kNpy)));
  }
  return static_cast<std::size_t>(rows_in(outputs[0]));
}

}  // namespace ingot::server::sagemaker
