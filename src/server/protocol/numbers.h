#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/fail.h"
#include "core/narrow_float.h"
#include "ingot/tensor.h"

namespace ingot::server {

/// Calls `visit` with a span of the tensor's elements: 16-bit floats as a copy in float, and BOOL
/// as uint8. Throws for BYTES.
template <typename Visitor>
auto visit_numbers(const Tensor& tensor, const Visitor& visit) {
  switch (tensor.dtype()) {
    case DType::kInt8:
      return visit(tensor.elements<const std::int8_t>());
    case DType::kInt16:
      return visit(tensor.elements<const std::int16_t>());
    case DType::kInt32:
      return visit(tensor.elements<const std::int32_t>());
    case DType::kInt64:
      return visit(tensor.elements<const std::int64_t>());
    case DType::kBool:
    case DType::kUInt8:
      return visit(tensor.elements<const std::uint8_t>());
    case DType::kUInt16:
      return visit(tensor.elements<const std::uint16_t>());
    case DType::kUInt32:
      return visit(tensor.elements<const std::uint32_t>());
    case DType::kUInt64:
      return visit(tensor.elements<const std::uint64_t>());
    case DType::kFloat32:
      return visit(tensor.elements<const float>());
    case DType::kFloat64:
      return visit(tensor.elements<const double>());
    case DType::kFloat16:
    case DType::kBFloat16: {
      const NarrowFloat narrow(tensor.dtype());
      std::vector<float> widened(tensor.element_count());
      std::ranges::transform(
          tensor.elements<const std::uint16_t>(), widened.begin(),
          [&](std::uint16_t bits) { return static_cast<float>(narrow.decode(bits)); });
      return visit(std::span<const float>(widened));
    }
    case DType::kBytes:
      break;
  }
  fail(Code::kInternal, "a tensor of strings has no numbers");
}

}  // namespace ingot::server
