#include "server/observability/machine.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <numeric>
#include <string>
#include <string_view>

namespace ingot::server {
namespace {

/// From a line such as "MemTotal:  1024 kB".
std::optional<std::uint64_t> bytes_in(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string word; file >> word;) {
    if (std::uint64_t kibibytes = 0; word == key && file >> kibibytes) return kibibytes * 1024;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return {};
}

}  // namespace

MemoryUse memory_use() {
  MemoryUse use{.total = bytes_in("/proc/meminfo", "MemTotal:"),
                .resident = bytes_in("/proc/self/status", "VmRSS:")};
  const std::optional<std::uint64_t> available = bytes_in("/proc/meminfo", "MemAvailable:");
  if (use.total && available) use.used = *use.total - std::min(*available, *use.total);
  return use;
}

std::optional<double> CpuMeter::utilization() {
  constexpr std::size_t kIdle = 3;
  constexpr std::size_t kWaitingForIo = 4;
  constexpr std::uint64_t kFewestTicks = 100;

  const std::scoped_lock lock(mutex_);
  std::ifstream file("/proc/stat");
  std::string label;
  // The columns that follow these count guests, whose time is in the first two already.
  std::array<std::uint64_t, 8> ticks{};
  file >> label;
  for (std::uint64_t& column : ticks) file >> column;
  if (!file) return {};

  const std::uint64_t all = std::reduce(ticks.begin(), ticks.end());
  const std::uint64_t busy = all - ticks[kIdle] - ticks[kWaitingForIo];
  if (all >= all_ticks_ + kFewestTicks) {
    // The kernel's counts may step back.
    const double worked = static_cast<double>(busy) - static_cast<double>(busy_ticks_);
    utilization_ = std::clamp(worked / static_cast<double>(all - all_ticks_), 0.0, 1.0);
    busy_ticks_ = busy;
    all_ticks_ = all;
  }
  return utilization_.value_or(0);
}

}  // namespace ingot::server
