#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>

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
};

/// What one version of a model has done. Thread-safe.
class Statistics {
 public:
  /// For a backend, once for each execution that succeeds and before it answers.
  void count_execution(std::int64_t rows, const ExecutionTimes& times);

  [[nodiscard]] ModelFigures figures() const;

 private:
  mutable std::mutex mutex_;
  ModelFigures figures_;
};

}  // namespace ingot::server
