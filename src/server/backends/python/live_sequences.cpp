#include "server/backends/python/live_sequences.h"

#include <algorithm>
#include <utility>

#include "server/scheduling/scheduler.h"

namespace ingot::server {

bool LiveSequences::admit(const SequenceStep& step, const Scheduler& scheduler) {
  if (!step.start && !seems_over_.contains(step.id)) return false;
  seems_over_[step.id] = false;
  if (seems_over_.size() >= sweep_size_) sweep(scheduler);
  return true;
}

void LiveSequences::sweep(const Scheduler& scheduler) {
  // A sequence is closed once its last step is queued, so it is kept for one more sweep.
  std::size_t open = 0;
  for (auto entry = seems_over_.begin(); entry != seems_over_.end();) {
    const bool is_closed = !scheduler.holds(entry->first);
    if (!is_closed) ++open;
    const bool seemed_over = std::exchange(entry->second, is_closed);
    entry = is_closed && seemed_over ? seems_over_.erase(entry) : std::next(entry);
  }
  sweep_size_ = seems_over_.size() + std::max(kLeastSweepSize, open);
}

}  // namespace ingot::server
