// Tensors as the protocol packs them: little-endian elements without padding, and for BYTES a
// 32-bit length before each element.
#pragma once

#include <cstddef>
#include <span>

#include "ingot/tensor.h"

namespace ingot::server {

/// A tensor's packed elements, as a vector of uint8. It shares the tensor's memory, except for
/// BYTES.
Tensor packed(const Tensor& tensor);

/// Throws an Error for the client unless `size` bytes could be the input in that shape.
void check_packed_size(const TensorSpec& input, const Shape& shape, std::size_t size);

/// A copy of `bytes`, which need no alignment, as the input. Any BOOL but 0 is true. Throws an
/// Error for the client, and allocates nothing for a shape that the bytes cannot fill.
Tensor unpacked(const TensorSpec& input, Shape shape, std::span<const std::byte> bytes);

}  // namespace ingot::server
