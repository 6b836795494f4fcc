#pragma once

#include <functional>
#include <memory>

#include "server/request.h"

namespace ingot::server {

/// Calls a function at a time. Thread-safe. Its methods never wait for the function, so they may
/// be called with a lock that the function takes, and from the function itself. For that reason a
/// call may still begin just after set() or destruction: it should hold only weak pointers.
class Alarm {
 public:
  virtual ~Alarm() = default;

  /// Replaces the time that was set before. Clock::time_point::max() means never.
  virtual void set(Clock::time_point time) = 0;
};

/// Where batches run, and the schedulers' clock. Thread-safe.
class Executor {
 public:
  virtual ~Executor() = default;

  /// Runs `task` later, in the order of posting. It must not throw.
  virtual void post(std::function<void()> task) = 0;
  /// How many threads a running task should compute on, given the others that run or wait.
  [[nodiscard]] virtual int thread_share() const = 0;

  [[nodiscard]] virtual Clock::time_point now() const = 0;
  /// `ring` is called on time even while every worker is busy, so it must be brief. The alarm may
  /// outlive the executor, and then never rings.
  [[nodiscard]] virtual std::unique_ptr<Alarm> make_alarm(std::function<void()> ring) = 0;
};

}  // namespace ingot::server
