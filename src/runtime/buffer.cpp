#include "runtime/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "ingot/abi.h"

namespace ingot::runtime {
namespace {

/// `bytes` is a multiple of the huge page size, and so is the address.
std::byte* map_huge_pages(std::size_t bytes) {
  void* mapping =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(mapping) % kHugePage;
  std::byte* start = static_cast<std::byte*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(start + bytes, kHugePage - skipped);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

}  // namespace

void* allocate_aligned(std::size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, INGOT_ALIGNMENT, std::max<std::size_t>(bytes, 1)) == 0 ? memory
                                                                                        : nullptr;
}

std::byte* Buffer::grow(std::size_t bytes) {
  clear();
  // With room to spare, or inputs that lengthen call by call would each need new memory.
  const std::size_t capacity =
      bytes <= kHugePage / 2 ? std::bit_ceil(bytes) : round_up(bytes, kHugePage);
  data_ = capacity < kHugePage ? static_cast<std::byte*>(allocate_aligned(capacity))
                               : map_huge_pages(capacity);
  if (data_ != nullptr) capacity_ = capacity;
  return data_;
}

void Buffer::clear() {
  if (capacity_ < kHugePage) {
    std::free(data_);
  } else {
    munmap(data_, capacity_);
  }
  data_ = nullptr;
  capacity_ = 0;
}

}  // namespace ingot::runtime
