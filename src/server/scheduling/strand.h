#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace ingot::server {

/// Runs tasks one at a time and in order, on the threads that post them. A thread that is already
/// in a task of any strand gets to the new one after that, so a chain of tasks that post others
/// needs no more stack than one. Thread-safe.
class Strand : public std::enable_shared_from_this<Strand> {
 public:
  /// `task` must neither block nor throw.
  void post(std::function<void()> task);

 private:
  void run_tasks();

  std::mutex mutex_;
  std::vector<std::function<void()>> tasks_;
  /// Whether some thread has taken on the tasks.
  bool claimed_ = false;
};

}  // namespace ingot::server
