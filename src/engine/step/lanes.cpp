#include "engine/step/lanes.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <thread>

#include "engine/threads.h"
#include "runtime/executable.h"
#include "runtime/pool.h"

namespace ingot::step {
namespace {

constexpr std::int64_t kBatchesATurn = 32;
constexpr std::chrono::microseconds kPatience(200);

class Sharing {
 public:
  Sharing(std::span<const Lane> lanes, std::int64_t first, std::int64_t end)
      : lanes_(lanes), end_(end), next_(first), failed_batch_(end) {}

  void run() {
    const ingot_abi_task task = [](const void* self, std::intptr_t, std::intptr_t worker) {
      Sharing& sharing = *static_cast<Sharing*>(const_cast<void*>(self));
      sharing.work(sharing.lanes_[worker]);
      if (worker == 0) sharing.wait_for_others();
    };
    for (const Lane& lane : lanes_) lane.runner->use_one_thread();
    runtime::Team(static_cast<int>(lanes_.size())).parallel_for(task, this, std::ssize(lanes_));
    lanes_.front().runner->rethrow_interruption();
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void work(const Lane& lane) {
    ++working_;
    std::int64_t batch = 0;
    try {
      while ((batch = next_.fetch_add(kBatchesATurn)) < end_) {
        for (const auto last = std::min(batch + kBatchesATurn, end_); batch < last; ++batch) {
          lane.run(batch);
        }
      }
    } catch (...) {
      next_ = end_;  // Earlier turns go on, and may yet find an earlier failure.
      const std::scoped_lock lock(mutex_);
      if (batch < failed_batch_) {
        failed_batch_ = batch;
        failure_ = std::current_exception();
      }
    }
    --working_;
  }

  /// The pool would wait too, but without polling, and a batch's data can make it long.
  void wait_for_others() {
    const auto start = std::chrono::steady_clock::now();
    while (working_ > 0 && std::chrono::steady_clock::now() - start < kPatience) {
      std::this_thread::yield();
    }
    while (working_ > 0) {
      if (!lanes_.front().runner->poll_or_cancel()) {
        for (const Lane& lane : lanes_) lane.runner->cancel();
      }
      std::this_thread::sleep_for(kPatience);
    }
  }

  std::span<const Lane> lanes_;
  std::int64_t end_;
  std::atomic<std::int64_t> next_;
  std::atomic<int> working_ = 0;
  std::mutex mutex_;
  std::int64_t failed_batch_;
  std::exception_ptr failure_;
};

}  // namespace

int thread_limit(const Executable& executable) {
  return threads_within(executable.handle()->threads);
}

void run_in_lanes(std::span<const Lane> lanes, std::int64_t first, std::int64_t end) {
  Sharing(lanes, first, end).run();
}

}  // namespace ingot::step
