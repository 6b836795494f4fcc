#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "server/request.h"

namespace ingot::server {

/// Cuts a request into runs of rows, and answers it once they are all back or one has failed.
/// Pieces are cut as they are needed, from one thread at a time; they may finish on any threads
/// and in any order. They keep this object alive.
class SplitRequest : public std::enable_shared_from_this<SplitRequest> {
 public:
  /// Every input that `job` gives must have `rows` rows, and its model must not be decoupled.
  SplitRequest(Job job, std::int64_t rows) : job_(std::move(job)), rows_(rows) {}

  [[nodiscard]] const Request& request() const { return job_.request(); }
  /// The next `rows` rows, sharing the request's memory, deadline and cancellation.
  Job cut(std::int64_t rows);
  /// Whether the request has got an error, which leaves its other pieces no use.
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  void collect(std::int64_t first, std::int64_t rows, Response response);

  Job job_;
  const std::int64_t rows_;
  std::int64_t rows_cut_ = 0;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;
  std::int64_t rows_collected_ = 0;
  /// By their first row.
  std::map<std::int64_t, Response> pieces_;
};

}  // namespace ingot::server
