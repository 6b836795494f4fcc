#pragma once

#include <unistd.h>

#include <atomic>

#include "core/fail.h"

namespace ingot {

/// The sole use of a session. It is marked with the process, so that the child of a fork does not
/// wait on a thread that it lacks.
class Claim {
 public:
  explicit Claim(std::atomic<pid_t>& user) : user_(user) {
    if (const pid_t process = getpid(); user.exchange(process) == process) {
      fail(Code::kUnavailable,
           "the session is already in use, by another thread or by the run that made this "
           "callback. Take turns, or give each its own session");
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { user_ = 0; }

 private:
  std::atomic<pid_t>& user_;
};

}  // namespace ingot
