#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace ingot::server {

constexpr std::int64_t kDefaultBatchSize = 32;
constexpr std::int64_t kDefaultQueueSize = 65536;

/// How the requests of one priority wait.
struct QueuePolicy {
  enum class TimeoutAction : std::uint8_t { kReject, kDelay };

  TimeoutAction timeout_action = TimeoutAction::kReject;
  /// 0 for none.
  std::chrono::microseconds default_timeout{};
  /// Whether Request::timeout may shorten that, or stand in for none.
  bool allow_timeout_override = true;
  /// In rows; 0 leaves only BatchPolicy::max_queue_size.
  std::int64_t max_queue_size = 0;
};

/// How a model's requests wait and are joined. Sizes count rows.
struct BatchPolicy {
  /// 0 runs every request alone and whole.
  std::int64_t max_batch_size = kDefaultBatchSize;
  /// Whether that is the server's choice, so that a batch may end once more rows would gain
  /// nothing.
  bool size_is_default = false;
  /// Over all priorities.
  std::int64_t max_queue_size = kDefaultQueueSize;
  std::vector<std::int64_t> preferred_sizes;
  std::chrono::microseconds max_delay{};
  bool preserve_ordering = false;
  /// Priorities run from 1 to this; 0 for one queue.
  std::uint64_t priority_levels = 0;
  std::uint64_t default_priority = 0;
  QueuePolicy default_queue;
  std::map<std::uint64_t, QueuePolicy> queue_by_priority;
};

/// The largest preferred batch size that `rows` rows reach, or 0. If no size is preferred, a full
/// batch is.
constexpr std::int64_t largest_preferred_size(std::span<const std::int64_t> preferred_sizes,
                                              std::int64_t max_batch_size, std::int64_t rows) {
  if (preferred_sizes.empty()) return rows >= max_batch_size ? max_batch_size : 0;
  std::int64_t largest = 0;
  for (const std::int64_t size : preferred_sizes) {
    if (size > largest && size <= rows && size <= max_batch_size) largest = size;
  }
  return largest;
}

}  // namespace ingot::server
