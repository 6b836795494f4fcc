// What bounds the work of an ensemble, over all its requests. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <utility>

namespace ingot::server {

/// Lets a number of callers in at once, and the others in the order of their coming.
class Gate {
 public:
  explicit Gate(std::int64_t places) : free_(places) {}

  /// Calls `proceed` now, or from the leave() that makes room. It must call leave() later.
  void enter(std::function<void()> proceed) {
    {
      const std::lock_guard lock(mutex_);
      if (free_ == 0) return waiting_.push_back(std::move(proceed));
      --free_;
    }
    proceed();
  }

  void leave() {
    std::unique_lock lock(mutex_);
    if (waiting_.empty()) {
      ++free_;
      return;
    }
    const std::function<void()> proceed = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    proceed();
  }

 private:
  std::mutex mutex_;
  std::int64_t free_;
  std::deque<std::function<void()>> waiting_;
};

/// Adds to a total for as long as it lives. The total must outlive it.
class Claim {
 public:
  Claim(std::atomic<std::int64_t>& total, std::int64_t amount)
      : total_(total), amount_(amount), before_(total.fetch_add(amount)) {}
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { total_ -= amount_; }

  /// Never if it is the only one, or one above the limit could never be served.
  [[nodiscard]] bool exceeds(std::int64_t limit) const {
    return before_ > 0 && amount_ > limit - before_;
  }

 private:
  std::atomic<std::int64_t>& total_;
  const std::int64_t amount_;
  const std::int64_t before_;
};

}  // namespace ingot::server
