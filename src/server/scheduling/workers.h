#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "server/scheduling/executor.h"
#include "server/scheduling/timer.h"

namespace ingot::server {

/// For a thread that runs batches. Linux lets a thread that wakes take the core from the one that
/// woke it. If the two share their only core, each request would so interrupt the reading of the
/// others and run in a batch of one. With more cores this does nothing, as it would make the thread
/// wait behind other programs.
void let_the_waker_go_on();

/// A thread per core, shared by all models. A lone task's share is every core, and the runtime's
/// pool helps it; when all are busy, each computes alone. A scheduler keeps at most one task
/// waiting here, which bounds the queue and makes models take turns.
class Workers final : public Executor {
 public:
  explicit Workers(int cores);
  ~Workers() override;

  /// Runs what was posted, and what that posts, before it returns. No alarm rings meanwhile, and no
  /// later task runs. Only for the owner; harmless to repeat.
  void stop();

  void post(std::function<void()> task) override;
  [[nodiscard]] int thread_share() const override;
  [[nodiscard]] Clock::time_point now() const override { return Clock::now(); }
  [[nodiscard]] std::unique_ptr<Alarm> make_alarm(std::function<void()> ring) override;

 private:
  void work();

  const int cores_;
  std::atomic<int> unfinished_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
  Timer timer_;
};

}  // namespace ingot::server
