#pragma once

#include <atomic>
#include <cstddef>
#include <utility>

namespace ingot::server {

/// Bounds the bytes of requests that have begun to arrive and are not yet answered. Thread-safe.
class ByteBudget {
 public:
  explicit ByteBudget(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] std::size_t limit() const { return limit_; }

  /// One request's part, which it gives back when destroyed. Use it from one thread at a time.
  class Share {
   public:
    /// `budget` must last while it holds a part.
    explicit Share(ByteBudget& budget) : budget_(&budget) {}
    Share(Share&& other) noexcept : budget_(other.budget_), size_(std::exchange(other.size_, 0)) {}
    Share& operator=(Share&&) = delete;
    ~Share() { clear(); }

    /// Throws Code::kUnavailable, and then takes nothing, if the budget has too little left.
    void grow(std::size_t size);
    void clear();

   private:
    ByteBudget* budget_;
    std::size_t size_ = 0;
  };

 private:
  const std::size_t limit_;
  std::atomic<std::size_t> used_ = 0;
};

}  // namespace ingot::server
