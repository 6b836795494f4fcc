#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "ingot/abi.h"

namespace ingot {

enum class DType : std::uint8_t {
  kBool = INGOT_BOOL,
  kInt8 = INGOT_INT8,
  kInt16 = INGOT_INT16,
  kInt32 = INGOT_INT32,
  kInt64 = INGOT_INT64,
  kUInt8 = INGOT_UINT8,
  kUInt16 = INGOT_UINT16,
  kUInt32 = INGOT_UINT32,
  kUInt64 = INGOT_UINT64,
  kFloat16 = INGOT_FLOAT16,
  kBFloat16 = INGOT_BFLOAT16,
  kFloat32 = INGOT_FLOAT32,
  kFloat64 = INGOT_FLOAT64,
  /// Strings of bytes, which the server carries and an executable gives as labels but never takes.
  /// An element is a std::string_view whose text lives as long as the tensor's memory.
  kBytes = 8,
};

/// NumPy's name, such as "float32".
std::string_view name_of(DType dtype);
/// The dtype with this number in ONNX and in `ingot_dtype`, if executables can hold it.
std::optional<DType> dtype_from_number(int number);
/// Bytes in one element.
std::size_t size_of(DType dtype);

bool is_float(DType dtype);
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) {
  return is_signed_integer(dtype) || is_unsigned_integer(dtype);
}

}  // namespace ingot
