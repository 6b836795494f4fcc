#pragma once

#include <cstddef>

namespace ingot::cli {

/// The most that this machine does in a second.
struct Roofline {
  static constexpr std::size_t kMemoryBytes = std::size_t{256} << 20;
  static constexpr std::size_t kCacheBytes = std::size_t{128} << 10;

  int vector_bits = 0;
  double operations = 0;    ///< On float32; a multiply-add is two.
  double memory_bytes = 0;  ///< Read from kMemoryBytes.
  double cache_bytes = 0;   ///< Read from kCacheBytes for each thread.
};

/// Takes about half a second, on the pool, with vectors that this machine has.
Roofline measure_roofline(int vector_bytes, int threads);

}  // namespace ingot::cli
