#include "server/protocol/byte_budget.h"

#include "core/fail.h"

namespace ingot::server {

void ByteBudget::Share::grow(std::size_t size) {
  // Adding first and undoing it would make others fail on bytes that were never taken.
  std::size_t used = budget_->used_.load(std::memory_order_relaxed);
  do {
    if (size > budget_->limit_ - used) {
      fail(Code::kUnavailable,
           "the requests that wait for an answer would exceed the limit of {} bytes. {}, or raise "
           "--max-queued-bytes",
           budget_->limit_,
           size > budget_->limit_ - size_ ? "Send less at a time" : "Try again later");
    }
  } while (!budget_->used_.compare_exchange_weak(used, used + size, std::memory_order_relaxed));
  size_ += size;
}

void ByteBudget::Share::clear() {
  if (size_ > 0) budget_->used_.fetch_sub(std::exchange(size_, 0), std::memory_order_relaxed);
}

}  // namespace ingot::server
