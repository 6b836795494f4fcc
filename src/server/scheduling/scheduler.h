#pragma once

#include "server/request.h"

namespace ingot::server {

/// Decides when, and with which others, each request of one model version reaches its backend.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  /// Never blocks: a job that cannot be queued is failed at once. Thread-safe.
  virtual void enqueue(Job job) = 0;
};

}  // namespace ingot::server
