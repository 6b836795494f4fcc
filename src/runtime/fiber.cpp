#include "runtime/fiber.h"

#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace ingot::runtime {
namespace {

/// As much as a thread's. Only the pages that are touched take memory.
constexpr std::size_t kStack = std::size_t{8} << 20;
constexpr std::size_t kGuard = std::size_t{1} << 20;

/// makecontext cannot pass a pointer.
[[maybe_unused]] constinit thread_local Fiber* resumed = nullptr;

}  // namespace

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(inside_.stack, kStack);
#endif
#ifdef __SANITIZE_THREAD__
  __tsan_destroy_fiber(inside_.tsan_fiber);
#endif
  munmap(mapping_, kGuard + kStack);
}

#ifdef __GLIBC__

bool Fiber::prepare(void (*function)(void*), void* argument) {
  void* mapping =
      mmap(nullptr, kGuard + kStack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapping == MAP_FAILED) return false;
  mapping_ = mapping;
  function_ = function;
  argument_ = argument;
  std::byte* stack = static_cast<std::byte*>(mapping) + kGuard;
  inside_.stack = stack;
  inside_.stack_size = kStack;
#ifdef __SANITIZE_THREAD__
  inside_.tsan_fiber = __tsan_create_fiber(0);
  outside_.tsan_fiber = __tsan_get_current_fiber();
#endif
  if (mprotect(stack, kStack, PROT_READ | PROT_WRITE) != 0) return false;
  // Older kernels would give each stack a huge page.
  madvise(stack, kStack, MADV_NOHUGEPAGE);
  if (getcontext(&inside_.context) != 0) return false;
  inside_.context.uc_stack.ss_sp = stack;
  inside_.context.uc_stack.ss_size = kStack;
  makecontext(&inside_.context, begin, 0);
  return true;
}

void Fiber::resume() {
  resumed = this;
  switch_sides(outside_, inside_);
}

void Fiber::suspend() { switch_sides(inside_, outside_); }

void Fiber::begin() {
  Fiber& self = *resumed;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &self.outside_.stack, &self.outside_.stack_size);
#endif
  self.function_(self.argument_);
  self.finished_ = true;
  self.suspend();
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): not so under ASan.
void Fiber::switch_sides(Side& from, Side& to) {
#ifdef __SANITIZE_ADDRESS__
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(finished_ ? nullptr : &fake_stack, to.stack, to.stack_size);
#endif
#ifdef __SANITIZE_THREAD__
  __tsan_switch_to_fiber(to.tsan_fiber, 0);
#endif
  swapcontext(&from.context, &to.context);
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
#endif
}

#else  // Android's libc and musl cannot switch contexts.

bool Fiber::prepare(void (* /*function*/)(void*), void* /*argument*/) { return false; }
void Fiber::resume() {}
void Fiber::suspend() {}

#endif

}  // namespace ingot::runtime
