// Floats as unsigned integers of the same width and order. Neighbouring floats get neighbouring
// keys and the two zeros share one, so `x < t` is exactly `key(x) <= key(t) - 1`. The keys 0 and
// all ones lie beyond the infinities, and stand for NaN.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "onnx/expr.h"

namespace ingot::onnx {

/// The keys of a tensor of float32 or float64.
inline Expr order_keys(Expr x, bool nan_is_greatest) {
  const bool wide = x.dtype() == DType::kFloat64;
  const Expr bits(x.builder(),
                  x.builder().bit_cast(x.value(), wide ? DType::kInt64 : DType::kInt32));
  const Expr keys = select(bits < 0, -bits, bits ^ (wide ? -0x1p63 : -0x1p31));
  return select(is_nan(x), nan_is_greatest ? -1 : 0, keys)
      .cast(wide ? DType::kUInt64 : DType::kUInt32);
}

/// The key of a number that is not NaN.
inline std::uint64_t order_key(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  return std::signbit(x) ? 0U - bits : bits | 1U << 31U;
}

inline std::uint64_t order_key(double x) {
  const auto bits = std::bit_cast<std::uint64_t>(x);
  return std::signbit(x) ? 0U - bits : bits | std::uint64_t{1} << 63U;
}

/// The greatest key of a `dtype` whose number is at most `x`, which is not NaN.
inline std::uint64_t key_at_most(DType dtype, double x) {
  if (dtype == DType::kFloat64) return order_key(x);
  const auto nearest = static_cast<float>(x);
  return order_key(nearest) - (nearest > x ? 1 : 0);
}

/// Likewise, whose number is less than `x`.
inline std::uint64_t key_below(DType dtype, double x) {
  if (dtype == DType::kFloat64) return order_key(x) - 1;
  const auto nearest = static_cast<float>(x);
  return order_key(nearest) - (nearest >= x ? 1 : 0);
}

}  // namespace ingot::onnx
