#pragma once

#include <ucontext.h>

#include <cstddef>

namespace ingot::runtime {

/// A function with a stack of its own, which can stop halfway and go on later. It stays on the
/// thread that starts it, and must have finished or never begun when it is destroyed.
class Fiber {
 public:
  Fiber() = default;
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber();

  /// Call once. False if memory runs out, or if the C library is not glibc.
  [[nodiscard]] bool prepare(void (*function)(void*), void* argument);
  /// Runs the function until it suspends itself or returns.
  void resume();
  /// From inside the function: returns from resume().
  void suspend();
  [[nodiscard]] bool finished() const { return finished_; }

 private:
  /// One side of a switch, with what the sanitizers must be told of it.
  struct Side {
    ucontext_t context{};
    const void* stack = nullptr;
    std::size_t stack_size = 0;
    void* tsan_fiber = nullptr;
  };

  static void begin();
  void switch_sides(Side& from, Side& to);

  void (*function_)(void*) = nullptr;
  void* argument_ = nullptr;
  void* mapping_ = nullptr;
  bool finished_ = false;
  Side inside_;
  Side outside_;
};

}  // namespace ingot::runtime
