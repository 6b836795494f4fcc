// The process's one pool of compute threads. It takes no locks, starts each thread when that is
// first needed, and starts afresh in a child after fork.
#pragma once

#include <cstdint>

#include "ingot/abi.h"

namespace ingot::runtime {

constexpr int kMaxThreads = 256;

/// One caller's use of the pool. Any number may exist at once, each used by one thread; those that
/// have run in parallel divide the processors between them until they end.
class Team {
 public:
  /// `size` lies between 1 and ingot_thread_count(), and includes the caller.
  explicit Team(int size) : size_(size) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  /// Runs task(closure, i, worker) for each i below `count`, with `worker` below the team's size.
  /// The caller works too, and never waits for a thread that has not begun. Tasks run in the
  /// caller's floating-point mode, and must not throw.
  void parallel_for(ingot_abi_task task, const void* closure, std::intptr_t count);

  /// The same for `body(i)`.
  template <typename Body>
  void for_each(std::intptr_t count, const Body& body) {
    const ingot_abi_task task = [](const void* closure, std::intptr_t index, std::intptr_t) {
      (*static_cast<const Body*>(closure))(index);
    };
    parallel_for(task, &body, count);
  }

 private:
  int size_;
  bool counted_ = false;
};

}  // namespace ingot::runtime
