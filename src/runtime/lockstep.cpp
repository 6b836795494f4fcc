#include "runtime/lockstep.h"

#include <algorithm>
#include <span>
#include <utility>

#include "runtime/fiber.h"

namespace ingot::runtime {

class Coroutine {
 public:
  Fiber fiber;
  void (*body)(const void*, std::size_t) = nullptr;
  const void* context = nullptr;
  std::size_t index = 0;

  std::intptr_t kernel = 0;
  // While it is suspended, the pieces that it waits for.
  ingot_abi_task task = nullptr;
  const void* closure = nullptr;
  std::intptr_t count = 0;
};

namespace {

/// More than this many bodies run in several groups.
constexpr std::size_t kLargestGroup = 16;

constinit thread_local Coroutine* current = nullptr;

void resume(Coroutine& coroutine) {
  Coroutine* outer = std::exchange(current, &coroutine);
  coroutine.fiber.resume();
  current = outer;
}

/// Finds those that are furthest behind. A call gets ahead where a kernel is too small to be cut
/// into pieces, or where it takes another branch.
std::span<Coroutine*> find_hindmost(std::span<Coroutine> all, Coroutine** found) {
  std::size_t count = 0;
  for (Coroutine& each : all) {
    if (each.fiber.finished()) continue;
    if (count > 0 && each.kernel < found[0]->kernel) count = 0;
    if (count == 0 || (each.kernel == found[0]->kernel && each.task == found[0]->task)) {
      found[count++] = &each;
    }
  }
  return {found, count};
}

/// All advance by the same fraction of their pieces, and so through the same part of the weights.
void interleave_pieces(std::span<Coroutine*> waiting) {
  std::intptr_t steps = 0;
  for (const Coroutine* each : waiting) steps = std::max(steps, each->count);
  for (std::intptr_t step = 0; step < steps; ++step) {
    for (const Coroutine* each : waiting) {
      const std::intptr_t piece = step * each->count / steps;
      if ((step + 1) * each->count / steps > piece) each->task(each->closure, piece, 0);
    }
  }
}

void run_group(std::span<Coroutine> group) {
  for (Coroutine& each : group) resume(each);
  Coroutine* storage[kLargestGroup];
  for (std::span<Coroutine*> next; !(next = find_hindmost(group, storage)).empty();) {
    interleave_pieces(next);
    for (Coroutine* each : next) resume(*each);
  }
}

void run_body(void* coroutine) {
  const Coroutine& self = *static_cast<const Coroutine*>(coroutine);
  self.body(self.context, self.index);
}

}  // namespace

void run_in_lockstep(void (*body)(const void*, std::size_t), const void* context,
                     std::size_t count) {
  for (std::size_t next = 0; next < count;) {
    Coroutine group[kLargestGroup];
    std::size_t size = 0;
    for (; size < kLargestGroup && next < count; ++size, ++next) {
      Coroutine& coroutine = group[size];
      if (!coroutine.fiber.prepare(run_body, &coroutine)) break;
      coroutine.body = body;
      coroutine.context = context;
      coroutine.index = next;
    }
    run_group({group, size});
    // Not even one fiber could be made, and a body that is alone needs none.
    if (size == 0) body(context, next++);
  }
}

Coroutine* current_coroutine() { return current; }

void enter_kernel(Coroutine& coroutine, std::intptr_t kernel) { coroutine.kernel = kernel; }

void run_pieces(Coroutine& coroutine, ingot_abi_task task, const void* closure,
                std::intptr_t count) {
  coroutine.task = task;
  coroutine.closure = closure;
  coroutine.count = count;
  coroutine.fiber.suspend();
}

}  // namespace ingot::runtime
