// NumPy's .npy files. bfloat16, which NumPy lacks, is a void of two bytes, as ml_dtypes saves it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ingot/runtime.h"
#include "runtime/array.h"

namespace ingot::runtime {

/// The dtype of NumPy's unicode arrays, in this folder only. Every element is as many code points,
/// each of 32 bits, of which those at the end may be zero.
constexpr std::int32_t kUnicode = 8;

/// The bytes in each element, of kUnicode too.
std::size_t element_size(const ingot_input& tensor);

/// Row-major and in this machine's byte order, whatever the file was.
struct NpyArray {
  std::int32_t dtype = 0;
  std::int32_t rank = 0;
  std::int64_t dims[INGOT_MAX_RANK] = {};
  Array<std::byte> data;

  [[nodiscard]] ingot_input view() const { return {data.data(), data.size(), dtype, rank, dims}; }
};

/// Reads versions 1 to 3, in either byte order and in C's or Fortran's.
ingot_status read_npy(const char* path, NpyArray& array, bool allow_unicode = false);
ingot_status write_npy(const char* path, const ingot_input& tensor);

}  // namespace ingot::runtime
