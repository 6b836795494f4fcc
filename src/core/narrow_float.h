#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "ingot/dtype.h"

namespace ingot {

/// float16 and bfloat16, which C++20 has no types for.
class NarrowFloat {
 public:
  explicit NarrowFloat(DType dtype)
      : fraction_bits_(dtype == DType::kFloat16 ? 10 : 7),
        min_exponent_(dtype == DType::kFloat16 ? -14 : -126),
        infinity_(0x7fff >> fraction_bits_ << fraction_bits_) {}

  [[nodiscard]] std::uint16_t encode(double value) const {
    if (std::isnan(value)) return infinity_ | 1 << (fraction_bits_ - 1);
    const int sign = std::signbit(value) ? 0x8000 : 0;
    if (std::isinf(value)) return sign | infinity_;
    const int exponent = std::max(std::ilogb(value), min_exponent_);
    const auto units =
        static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits_ - exponent)));
    return sign | std::min(((exponent - min_exponent_) << fraction_bits_) + units, infinity_);
  }

  [[nodiscard]] double decode(std::uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    if (magnitude > infinity_) return std::nan("");
    const int steps = std::max((magnitude >> fraction_bits_) - 1, 0);
    const double value = magnitude == infinity_
                             ? std::numeric_limits<double>::infinity()
                             : std::ldexp(magnitude - (steps << fraction_bits_),
                                          steps + min_exponent_ - fraction_bits_);
    return (bits & 0x8000) != 0 ? -value : value;
  }

 private:
  int fraction_bits_;
  int min_exponent_;
  int infinity_;
};

}  // namespace ingot
