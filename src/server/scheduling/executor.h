#pragma once

#include <functional>

namespace ingot::server {

/// Where batches run. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Runs `task` later, in the order of posting. It must not throw.
  virtual void post(std::function<void()> task) = 0;
  /// How many threads a running task should compute on, given the others that run or wait.
  [[nodiscard]] virtual int thread_share() const = 0;
};

}  // namespace ingot::server
