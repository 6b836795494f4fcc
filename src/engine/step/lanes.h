#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "engine/step/batch_runner.h"

namespace ingot::step {

/// What one thread needs to run any batch of a step by itself.
struct Lane {
  BatchRunner* runner;
  std::function<void(std::int64_t batch)> run;
};

/// The most threads that a call of `executable` may use.
int thread_limit(const Executable& executable);

/// Shares batches [first, end) out among the pool's threads, for batches too short to divide. The
/// first lane is the caller's, and polls. Throws what that throws, or else the earliest failure.
void run_in_lanes(std::span<const Lane> lanes, std::int64_t first, std::int64_t end);

}  // namespace ingot::step
