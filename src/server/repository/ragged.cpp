#include "server/repository/ragged.h"

#include <algorithm>

#include "core/fail.h"
#include "server/config/model_files.h"

namespace ingot::server {
namespace {

using inference::BatchInput;

std::int64_t element_count(const Shape& shape) {
  return static_cast<std::int64_t>(byte_size(DType::kUInt8, shape));
}

/// A tensor that holds `values` over and over.
Tensor repeating(DType dtype, Shape shape, std::span<const std::int64_t> values) {
  Tensor tensor(dtype, std::move(shape));
  for (std::size_t i = 0; i < tensor.element_count(); ++i) {
    const std::int64_t value = values[i % values.size()];
    if (dtype == DType::kInt32) {
      tensor.elements<std::int32_t>()[i] = static_cast<std::int32_t>(value);
    } else {
      tensor.elements<float>()[i] = static_cast<float>(value);
    }
  }
  return tensor;
}

}  // namespace

Tensor make_batch_input(BatchInput::Kind kind, DType dtype, const Shape& source) {
  const std::int64_t count = element_count(source);
  switch (kind) {
    case BatchInput::BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO:
      return repeating(dtype, {2}, Shape{0, count});
    case BatchInput::BATCH_MAX_ELEMENT_COUNT_AS_SHAPE:
      return zeros(dtype, {count});
    case BatchInput::BATCH_ITEM_SHAPE:
      return repeating(dtype, {source[0], std::ssize(source) - 1}, std::span(source).subspan(1));
    case BatchInput::BATCH_ITEM_SHAPE_FLATTEN:
      return repeating(dtype, {source[0] * (std::ssize(source) - 1)}, std::span(source).subspan(1));
    default:
      return repeating(dtype, {1}, Shape{count});
  }
}

std::size_t rank_of_batch_input(BatchInput::Kind kind) {
  return kind == BatchInput::BATCH_ITEM_SHAPE ? 2 : 1;
}

Tensor scatter_batch_output(const Tensor& output, const TensorSpec& declared, const Shape& source) {
  Shape shape(declared.shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = declared.shape[axis].size;
    shape[axis] = size == Extent::kFree ? source[axis] : size;
  }
  if (std::cmp_not_equal(element_count(shape), output.element_count())) {
    fail(Code::kInternal, "output '{}' has {} elements, but batch_output gives it the shape [{}]",
         declared.name, output.element_count(), fmt::join(shape, ", "));
  }
  return output.reshaped(std::move(shape));
}

}  // namespace ingot::server
