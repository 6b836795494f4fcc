#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <exception>

#include "engine/step/batch_runner.h"

namespace ingot::step {

/// Computes one batch at a time beside the step's own thread, which is then free for callbacks.
/// A batch that looks shorter than waking a thread is computed at once instead.
class ComputeThread {
 public:
  explicit ComputeThread(BatchRunner& runner);
  ComputeThread(const ComputeThread&) = delete;
  ComputeThread& operator=(const ComputeThread&) = delete;
  /// Cancels the runner, and joins the thread.
  ~ComputeThread();

  /// The runner and its inputs are this object's until finish() returns.
  void start(std::int64_t batch);
  /// Waits, and polls meanwhile. Either of the two throws the batch's failure.
  void finish();

 private:
  using Clock = std::chrono::steady_clock;

  void serve();
  void check_not_forked() const;

  BatchRunner& runner_;
  pid_t process_ = getpid();
  pthread_t thread_{};
  bool busy_ = false;
  // The semaphores pass what follows them from one thread to the other.
  sem_t started_{};
  sem_t finished_{};
  std::int64_t batch_ = 0;
  std::exception_ptr failure_;
  Clock::duration latest_time_ = Clock::duration::max();
  std::atomic<bool> stopping_ = false;
};

}  // namespace ingot::step
