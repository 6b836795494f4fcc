// Lets calls of different shapes share their reading of the weights.
//
// A call with few rows spends its time waiting for weights, each of which it uses only briefly.
// Calls in lockstep run as coroutines on one thread, and take turns at each piece of each kernel,
// so the weights that the first has fetched are in cache for the others. Each still runs its own
// program on its own memory, so its results are exactly those that it has alone.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ingot/abi.h"

namespace ingot::runtime {

/// One of the bodies that run_in_lockstep is running.
class Coroutine;

/// Runs body(context, i) for each i below `count`, on this thread. The calls that they make, which
/// should be of one executable, keep in step. The first fetches the weights, which it hides best if
/// it is the longest. A body must not throw, nor make a call while it holds a lock or handles an
/// exception.
void run_in_lockstep(void (*body)(const void* context, std::size_t index), const void* context,
                     std::size_t count);

/// The same for `body(i)`.
template <typename Body>
void run_in_lockstep(std::size_t count, const Body& body) {
  const auto call = [](const void* context, std::size_t index) {
    (*static_cast<const Body*>(context))(index);
  };
  run_in_lockstep(call, &body, count);
}

// The rest is for the call record.

/// A program cuts its kernels into more pieces for more workers. These make a piece's weights fit
/// the level 2 cache. Only worker 0 ever runs.
constexpr int kLockstepWorkers = 4;

/// Null unless a body of run_in_lockstep is running on this thread.
Coroutine* current_coroutine();
void enter_kernel(Coroutine& coroutine, std::intptr_t kernel);
/// As the parallel_for of <ingot/abi.h>.
void run_pieces(Coroutine& coroutine, ingot_abi_task task, const void* closure,
                std::intptr_t count);

}  // namespace ingot::runtime
