#pragma once

#include <span>

#include "server/request.h"

namespace ingot::server {

/// What computes a model's answers.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Answers each job, errors included, computing on at most `threads` threads. The jobs of a batch
  /// of several have inputs that differ only in the leading extent, on which each job's agree.
  /// Called from many threads at once. Does not throw.
  virtual void execute(std::span<Job> batch, int threads) = 0;
};

}  // namespace ingot::server
