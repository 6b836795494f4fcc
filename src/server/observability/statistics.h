#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>

#include "server/request.h"

namespace ingot::server {

/// How often something happened, and how long it took in all.
struct Tally {
  std::uint64_t count = 0;
  std::uint64_t ns = 0;
};

struct ComputeTallies {
  Tally input;
  Tally infer;
  Tally output;
};

/// Triton's reasons why a request fails.
enum class Failure : std::uint8_t { kRejected, kCancelled, kBackend, kOther };

/// How many durations fell into each of some ranges.
template <std::uint64_t... kMicroseconds>
struct Histogram {
  /// The longest duration of each range but the last, in nanoseconds.
  static constexpr std::array kBounds = {kMicroseconds * 1000 ...};

  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  std::uint64_t total_ns = 0;

  void add(std::uint64_t ns) {
    ++counts[std::ranges::lower_bound(kBounds, ns) - kBounds.begin()];
    total_ns += ns;
  }
};

/// The figures of Triton's statistics extension, and what the metrics need besides.
struct ModelFigures {
  /// In milliseconds since 1970; 0 for never.
  std::uint64_t last_inference = 0;
  /// Rows and batches.
  std::uint64_t inference_count = 0;
  std::uint64_t execution_count = 0;
  Tally success;
  Tally fail;
  Tally queue;
  ComputeTallies compute;
  Tally cache_hit;
  Tally cache_miss;
  std::map<std::int64_t, ComputeTallies> by_batch_size;

  /// By Failure.
  std::array<std::uint64_t, 4> failures{};
  /// Of the requests that succeeded.
  Histogram<25, 50, 100, 250, 500, 1'000, 2'500, 5'000, 10'000, 25'000, 50'000, 100'000, 250'000,
            500'000, 1'000'000, 2'500'000, 5'000'000, 10'000'000, 30'000'000, 60'000'000>
      latency;
  /// Of a decoupled model, in Triton's ranges.
  Histogram<100'000, 500'000, 2'000'000, 5'000'000> first_response;
};

/// What became of one request.
struct Outcome {
  Clock::time_point arrived;
  Clock::time_point answered;
  std::int64_t rows = 1;
  ExecutionTimes times;
  std::optional<CacheUse> cache;
  /// Of its error, if it failed.
  std::optional<Code> error;
};

/// What one version of a model has done. Thread-safe.
class Statistics {
 public:
  /// For a backend, once for each execution that succeeds and before it answers.
  void count_execution(std::int64_t rows, const ExecutionTimes& times);
  /// For infer().
  void count_request(const Outcome& outcome);
  void count_first_response(Clock::duration wait);
  /// For infer(): 1 as a request arrives, and -1 once its caller has the final response.
  void count_unanswered(int change) { unanswered_ += change; }

  [[nodiscard]] ModelFigures figures() const;
  [[nodiscard]] bool has_unanswered() const { return unanswered_ > 0; }

 private:
  std::atomic<std::int64_t> unanswered_ = 0;
  mutable std::mutex mutex_;
  ModelFigures figures_;
};

}  // namespace ingot::server
