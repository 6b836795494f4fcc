// What the pool's threads and those of a pipeline's stages have in common.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <cstdint>

namespace ingot::runtime {

/// As pthread_create, but the thread blocks every signal that is not a fault.
int start_thread(pthread_t& thread, void* (*body)(void*), void* argument);
/// Names this thread, and lets it run on any of the process's processors.
void settle_thread(const char* name);

/// Of a monotonic clock.
std::int64_t nanoseconds();

// Rounding and flush-to-zero belong to a thread, so a worker takes on its caller's.
#ifdef __x86_64__
inline void relax() { __builtin_ia32_pause(); }
inline std::uintptr_t float_mode() { return __builtin_ia32_stmxcsr() & ~0x3FU; }  // Less the flags.
inline void set_float_mode(std::uintptr_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__arm__)
inline void relax() { asm volatile("yield"); }
inline std::uintptr_t float_mode() {
  std::uintptr_t status = 0;
  asm volatile("vmrs %0, fpscr" : "=r"(status));
  return status & 0x07C00000U;  // Less the flags.
}
inline void set_float_mode(std::uintptr_t mode) { asm volatile("vmsr fpscr, %0" : : "r"(mode)); }
#else
inline void relax() { asm volatile("isb"); }
inline std::uintptr_t float_mode() {
  std::uintptr_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(std::uintptr_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

/// False if `budget` nanoseconds pass first. Yields now and then, as the thread that is waited for
/// may need this processor.
template <typename Condition>
bool spin_until(const Condition& condition, std::int64_t budget) {
  for (std::int64_t deadline = 0;;) {
    for (int i = 0; i < 512; ++i) {
      if (condition()) return true;
      relax();
    }
    const std::int64_t now = nanoseconds();
    if (deadline == 0) deadline = now + budget;
    if (now >= deadline) return false;
    sched_yield();
  }
}

}  // namespace ingot::runtime
