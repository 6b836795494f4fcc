#pragma once

#include <cstddef>
#include <unordered_map>

#include "server/request.h"

namespace ingot::server {

class Scheduler;

/// The sequences that one worker has seen start, and so has the state of. Use it from one thread at
/// a time.
class LiveSequences {
 public:
  /// Notes a step, and returns whether the worker has had all before it. `scheduler` tells which
  /// sequences are over, since the end of one that expires never comes here.
  bool admit(const SequenceStep& step, const Scheduler& scheduler);

 private:
  static constexpr std::size_t kLeastSweepSize = 4096;

  void sweep(const Scheduler& scheduler);

  /// Whether the last sweep found it closed, and it has had no step since.
  std::unordered_map<SequenceId, bool> seems_over_;
  std::size_t sweep_size_ = kLeastSweepSize;
};

}  // namespace ingot::server
