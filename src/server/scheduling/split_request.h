#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// Cuts a request into runs of rows, and answers it once they are all back or one has failed.
/// Pieces are cut as they are needed, from one thread at a time; they may finish on any threads
/// and in any order. They keep this object alive.
class SplitRequest : public std::enable_shared_from_this<SplitRequest> {
 public:
  /// Every input of `job` must have `rows` rows.
  SplitRequest(Job job, std::int64_t rows) : job_(std::move(job)), rows_(rows) {}

  /// Rows that are in no piece yet.
  [[nodiscard]] std::int64_t rows_left() const { return rows_ - rows_cut_; }
  /// The next `rows` rows, sharing the request's memory, deadline and cancellation.
  Job cut(std::int64_t rows);
  /// Whether the request has got an error, which leaves its other pieces no use.
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  void collect(std::int64_t first, std::int64_t rows, const Response& response);
  void store(std::int64_t first, std::int64_t rows, const std::vector<Tensor>& parts);

  Job job_;
  const std::int64_t rows_;
  std::int64_t rows_cut_ = 0;
  std::atomic<bool> failed_ = false;

  std::mutex mutex_;
  std::int64_t rows_collected_ = 0;
  std::vector<Tensor> outputs_;
};

}  // namespace ingot::server
