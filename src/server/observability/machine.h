// What the kernel says of the machine and of this process. A figure is missing where /proc is.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

namespace ingot::server {

/// In bytes.
struct MemoryUse {
  std::optional<std::uint64_t> total;
  std::optional<std::uint64_t> used;
  /// By this process.
  std::optional<std::uint64_t> resident;
};

MemoryUse memory_use();

/// Thread-safe.
class CpuMeter {
 public:
  CpuMeter() { utilization(); }

  /// The busy share of all cores since the last reading, from 0 to 1. Repeats that reading if it is
  /// too recent to measure from.
  std::optional<double> utilization();

 private:
  std::mutex mutex_;
  std::uint64_t busy_ticks_ = 0;
  std::uint64_t all_ticks_ = 0;
  std::optional<double> utilization_;
};

}  // namespace ingot::server
