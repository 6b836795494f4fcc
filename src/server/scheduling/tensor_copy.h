#pragma once

#include <algorithm>
#include <string_view>

#include "ingot/tensor.h"

namespace ingot::server {

/// A copy in memory of its own, for keeping: an output is often a part of a whole batch's.
inline Tensor own_copy(const Tensor& tensor) {
  if (tensor.dtype() == DType::kBytes) {
    return Tensor::of_bytes(tensor.shape(), tensor.elements<std::string_view>());
  }
  Tensor copy(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_size(), copy.data());
  return copy;
}

}  // namespace ingot::server
