#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot::runtime {

/// Blocks that touch an inaccessible page, so that code which strays outside one faults. For one
/// thread at a time.
class GuardedBlocks {
 public:
  /// Reads INGOT_GUARD_PAGES.
  GuardedBlocks();

  [[nodiscard]] bool enabled() const { return side_ != Side::kNone; }

  /// Null when memory runs out. Every bit is set, so what is read too early shows as NaN. A block
  /// that ends at its page is only as aligned as its size, which suits its elements.
  void* allocate(std::size_t bytes);
  void release(void* memory);
  void release_all();

 private:
  enum class Side : std::uint8_t { kNone, kBefore, kAfter };
  struct Mapping;

  Side side_ = Side::kNone;
  Mapping* newest_ = nullptr;
};

}  // namespace ingot::runtime
