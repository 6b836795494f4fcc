#include "runtime/tool/values.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "runtime/dtype.h"
#include "runtime/status.h"
#include "runtime/tool/unicode.h"

namespace ingot::runtime {
namespace {

std::size_t element_count(const ingot_input& tensor) {
  return tensor.byte_size / element_size(tensor);
}

bool is_float(const ingot_input& tensor) {
  return dtype_kind(tensor.dtype) == 'f' || tensor.dtype == INGOT_BFLOAT16;
}

std::uint64_t bits_at(const ingot_input& tensor, std::size_t index) {
  const std::size_t size = ingot_dtype_size(tensor.dtype);
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data) + index * size, size);
  return tensor.dtype == INGOT_BOOL ? std::min<std::uint64_t>(bits, 1) : bits;
}

double float_at(const ingot_input& tensor, std::size_t index) {
  const std::uint64_t bits = bits_at(tensor, index);
  const auto word = static_cast<std::uint32_t>(bits);
  if (tensor.dtype == INGOT_FLOAT64) return std::bit_cast<double>(bits);
  if (tensor.dtype == INGOT_FLOAT32) return std::bit_cast<float>(word);
  if (tensor.dtype == INGOT_BFLOAT16) return std::bit_cast<float>(word << 16);
  const auto exponent = static_cast<int>(word >> 10 & 0x1F);
  const std::uint32_t fraction = word & 0x3FF;
  double magnitude = std::ldexp(fraction + (exponent > 0 ? 0x400 : 0), std::max(exponent, 1) - 25);
  if (exponent == 0x1F) magnitude = fraction == 0 ? INFINITY : NAN;
  return word >> 15 != 0 ? -magnitude : magnitude;
}

Text number_text(const ingot_input& tensor, std::size_t index) {
  Text text;
  const std::uint64_t bits = bits_at(tensor, index);
  if (is_float(tensor)) {
    text.append("%.7g", float_at(tensor, index));
  } else if (dtype_kind(tensor.dtype) == 'i') {
    const std::size_t unused = 64 - 8 * ingot_dtype_size(tensor.dtype);
    text.append("%" PRId64, static_cast<std::int64_t>(bits << unused) >> unused);
  } else {
    text.append("%" PRIu64, bits);
  }
  return text;
}

Text element_text(const ingot_input& tensor, std::size_t index) {
  return tensor.dtype == kUnicode ? quoted(string_at(tensor, index)) : number_text(tensor, index);
}

Text type_text(const ingot_input& tensor) {
  Text text;
  text.append("%s", tensor.dtype == kUnicode ? "str" : ingot_dtype_name(tensor.dtype))
      .append_shape(tensor.rank, tensor.dims);
  return text;
}

double tolerance_for(const ingot_input& expected) {
  double largest = 0;
  for (std::size_t i = 0; i < element_count(expected); ++i) {
    const double magnitude = std::abs(float_at(expected, i));
    if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
  }
  return largest * (ingot_dtype_size(expected.dtype) == 2 ? 1e-2 : 1e-4);
}

bool close(double expected, double actual, double tolerance) {
  return expected == actual || std::abs(expected - actual) <= tolerance ||
         (std::isnan(expected) && std::isnan(actual));
}

bool agree_at(const ingot_input& expected, const ingot_input& actual, std::size_t index,
              double tolerance) {
  if (expected.dtype == kUnicode) return string_at(expected, index) == string_at(actual, index);
  if (!is_float(expected)) return bits_at(expected, index) == bits_at(actual, index);
  return close(float_at(expected, index), float_at(actual, index), tolerance);
}

}  // namespace

void print_summary(const char* name, const ingot_input& tensor) {
  constexpr std::size_t kShown = 10;
  for (const char* next = name; *next != '\0'; ++next) {
    const auto byte = static_cast<unsigned char>(*next);
    std::printf(byte < ' ' ? "\\x%02x" : "%c", byte);  // A name must not drive the terminal.
  }
  std::printf(": %s =", type_text(tensor).c_str());
  for (std::size_t i = 0; i < std::min(element_count(tensor), kShown); ++i) {
    std::printf(" %s", element_text(tensor, i).c_str());
  }
  std::puts(element_count(tensor) > kShown ? " ..." : "");
}

ingot_status compare(const char* name, const ingot_input& expected, const ingot_input& actual) {
  if (expected.dtype != actual.dtype || !std::equal(expected.dims, expected.dims + expected.rank,
                                                    actual.dims, actual.dims + actual.rank)) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "output '%s': expected %s, got %s", name,
                      type_text(expected).c_str(), type_text(actual).c_str());
  }
  const double tolerance = is_float(expected) ? tolerance_for(expected) : 0;
  for (std::size_t i = 0; i < element_count(expected); ++i) {
    if (!agree_at(expected, actual, i, tolerance)) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "output '%s', element %zu: expected %s, got %s",
                        name, i, element_text(expected, i).c_str(),
                        element_text(actual, i).c_str());
    }
  }
  return INGOT_OK;
}

}  // namespace ingot::runtime
