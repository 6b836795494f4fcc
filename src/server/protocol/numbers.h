#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <span>
#include <type_traits>
#include <vector>

#include "core/fail.h"
#include "core/narrow_float.h"
#include "ingot/tensor.h"

namespace ingot::server {

/// Calls `function` with a value of the C++ type of the dtype's elements. Throws for BYTES and the
/// 16-bit floats, which have none.
template <typename Function>
auto with_element_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::kBool:
      return function(bool{});
    case DType::kInt8:
      return function(std::int8_t{});
    case DType::kInt16:
      return function(std::int16_t{});
    case DType::kInt32:
      return function(std::int32_t{});
    case DType::kInt64:
      return function(std::int64_t{});
    case DType::kUInt8:
      return function(std::uint8_t{});
    case DType::kUInt16:
      return function(std::uint16_t{});
    case DType::kUInt32:
      return function(std::uint32_t{});
    case DType::kUInt64:
      return function(std::uint64_t{});
    case DType::kFloat32:
      return function(float{});
    case DType::kFloat64:
      return function(double{});
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kBytes:
      break;
  }
  fail(Code::kInternal, "a tensor of {} has no plain numbers", name_of(dtype));
}

/// Calls `visit` with a span of the tensor's elements: 16-bit floats as a copy in float, and BOOL
/// as uint8. Throws for BYTES.
template <typename Visitor>
auto visit_numbers(const Tensor& tensor, const Visitor& visit) {
  if (tensor.dtype() == DType::kFloat16 || tensor.dtype() == DType::kBFloat16) {
    const NarrowFloat narrow(tensor.dtype());
    std::vector<float> widened(tensor.element_count());
    std::ranges::transform(
        tensor.elements<const std::uint16_t>(), widened.begin(),
        [&](std::uint16_t bits) { return static_cast<float>(narrow.decode(bits)); });
    return visit(std::span<const float>(widened));
  }
  return with_element_type(tensor.dtype(), [&]<typename T>(T) {
    using Stored = std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>;
    return visit(tensor.elements<const Stored>());
  });
}

}  // namespace ingot::server
