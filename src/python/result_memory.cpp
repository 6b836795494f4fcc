#include "python/result_memory.h"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

namespace ingot::python {
namespace {

constexpr std::size_t kSmallestKept = 64 << 10;
constexpr std::size_t kMostBytes = 64 << 20;

// Oldest first.
class SpareBlocks {
 public:
  // The newest that fits, as it may still be in cache.
  void* take(std::size_t bytes) {
    for (std::size_t index = count_; index-- > 0;) {
      const std::size_t size = blocks_[index].size;
      if (size >= bytes && size / 2 <= bytes) return remove(index);
    }
    return nullptr;
  }

  void keep(void* block, std::size_t size) {
    while (count_ == blocks_.size() || bytes_ + size > kMostBytes) std::free(remove(0));
    blocks_[count_++] = {block, size};
    bytes_ += size;
  }

 private:
  struct Block {
    void* start;
    std::size_t size;
  };

  void* remove(std::size_t index) {
    const Block block = blocks_[index];
    std::shift_left(blocks_.begin() + index, blocks_.begin() + count_--, 1);
    bytes_ -= block.size;
    return block.start;
  }

  std::array<Block, 128> blocks_ = {};
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

// It is never waited for, since a forked child may find it locked for ever.
constinit std::mutex mutex;
constinit SpareBlocks spare;

bool is_kept(std::size_t bytes) { return bytes >= kSmallestKept && bytes <= kMostBytes; }

}  // namespace

void* allocate_block(std::size_t bytes) {
  if (!is_kept(bytes)) return std::malloc(bytes);
  if (const std::unique_lock lock(mutex, std::try_to_lock); lock) {
    if (void* block = spare.take(bytes)) return block;
  }
  // With room to grow, as a decoder's cache does at each step.
  return std::malloc(bytes + bytes / 8);
}

void free_block(void* block) {
  if (const std::size_t size = malloc_usable_size(block); is_kept(size)) {
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock) return spare.keep(block, size);
  }
  std::free(block);
}

}  // namespace ingot::python
