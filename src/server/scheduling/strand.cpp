#include "server/scheduling/strand.h"

#include <deque>
#include <utility>

namespace ingot::server {

void Strand::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (std::exchange(claimed_, true)) return;
  }
  // The strands that this thread has claimed. The first is the one that it is running.
  thread_local std::deque<std::shared_ptr<Strand>> claimed;
  claimed.push_back(shared_from_this());
  if (claimed.size() > 1) return;
  for (; !claimed.empty(); claimed.pop_front()) claimed.front()->run_tasks();
}

void Strand::run_tasks() {
  for (std::vector<std::function<void()>> taken;; taken.clear()) {
    {
      const std::lock_guard lock(mutex_);
      taken.swap(tasks_);
      claimed_ = !taken.empty();
      if (!claimed_) return;
    }
    for (std::function<void()>& task : taken) std::exchange(task, nullptr)();
  }
}

}  // namespace ingot::server
