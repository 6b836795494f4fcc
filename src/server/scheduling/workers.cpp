#include "server/scheduling/workers.h"

#include <sched.h>

#include <algorithm>
#include <utility>

namespace ingot::server {

void let_the_waker_go_on() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > 1) return;
  const sched_param no_priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &no_priority);
}

Workers::Workers(int cores) : cores_(cores) {
  try {
    for (int i = 0; i < cores; ++i) threads_.emplace_back([this] { work(); });
  } catch (...) {
    stop();
    throw;
  }
}

Workers::~Workers() { stop(); }

void Workers::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    ++unfinished_;
  }
  wake_.notify_one();
}

int Workers::thread_share() const { return cores_ / std::clamp(unfinished_.load(), 1, cores_); }

std::unique_ptr<Alarm> Workers::make_alarm(std::function<void()> ring) {
  return timer_.make_alarm(std::move(ring));
}

void Workers::work() {
  let_the_waker_go_on();
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    {
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      --unfinished_;
    }
    lock.lock();
  }
}

void Workers::stop() {
  // First, since a ring may post a task.
  timer_.stop();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

}  // namespace ingot::server
