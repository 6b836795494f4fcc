#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace ingot::runtime {

/// The size of a dense tensor; nothing if an extent is negative or too long, or it overflows.
std::optional<std::size_t> tensor_bytes(std::int32_t dtype, std::int32_t rank,
                                        const std::int64_t* dims);

/// The letter of NumPy's array protocol: 'b', 'i', 'u' or 'f', and 'V' for bfloat16.
char dtype_kind(std::int32_t dtype);
/// The ingot_dtype of this kind and size, or 0.
std::int32_t dtype_of_kind(char kind, std::size_t size);

}  // namespace ingot::runtime
