#pragma once

#include <cstddef>
#include <cstdint>

#include "ingot/abi.h"
#include "runtime/array.h"
#include "runtime/buffer.h"
#include "runtime/guard_pages.h"

namespace ingot::runtime {

/// The memory of one call, kept for the next so that a warm call allocates nothing. All
/// executables draw on one stock, which takes no locks. Methods return null when memory runs out.
class Workspace {
 public:
  /// For one thread's use until give_back.
  static Workspace* take();
  /// Ends a call, for one who keeps the workspace for the next.
  void release_all();
  /// Releases every block, and returns to the system memory that is huge or long out of use.
  void give_back();
  /// Frees the workspaces that no call is using.
  static void free_idle();

  // These are the services of <ingot/abi.h>.
  void* arena(std::size_t bytes);
  void* allocate(std::size_t bytes);
  void release(void* memory);

  /// Records for the call's inputs, and flags for its outputs, whose contents are undefined.
  ingot_abi_tensor* input_records(std::size_t count) { return at_least(inputs_, count); }
  std::uint8_t* output_flags(std::size_t count) { return at_least(output_flags_, count); }

 private:
  struct Block;
  /// Blocks come in powers of two below this one. Larger ones are exact, and never kept.
  static constexpr int kSizeClasses = 27;

  template <typename T>
  static T* at_least(Array<T>& array, std::size_t count) {
    return array.size() > count || array.reset(count + 1) ? array.data() : nullptr;
  }

  [[nodiscard]] bool holds_too_much();
  void free_memory();
  void destroy();

  /// If they are asked for, they supply all the memory, and none of it is kept.
  GuardedBlocks guarded_;
  Buffer arena_;
  Block* live_ = nullptr;
  Block* spare_[kSizeClasses] = {};
  std::size_t spare_bytes_ = 0;
  std::size_t wanted_bytes_ = 0;  ///< By this call.
  std::int64_t last_well_used_ = 0;
  Array<ingot_abi_tensor> inputs_;
  Array<std::uint8_t> output_flags_;
};

}  // namespace ingot::runtime
