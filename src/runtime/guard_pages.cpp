#include "runtime/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>
#include <string_view>

namespace ingot::runtime {

/// Fills the first page of a mapping. A guard, the block's pages and another guard follow.
struct GuardedBlocks::Mapping {
  Mapping* older;
  std::size_t length;
  void* block;
};

GuardedBlocks::GuardedBlocks() {
  const char* variable = std::getenv("INGOT_GUARD_PAGES");
  const std::string_view value = variable == nullptr ? "" : variable;
  if (!value.empty() && value != "0") side_ = value == "before" ? Side::kBefore : Side::kAfter;
}

void* GuardedBlocks::allocate(std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  const std::size_t length = usable + 3 * page;
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  std::byte* first = static_cast<std::byte*>(start) + 2 * page;
  if (mprotect(first - page, page, PROT_NONE) != 0 ||
      mprotect(first + usable, page, PROT_NONE) != 0) {
    munmap(start, length);
    return nullptr;
  }
  std::memset(first, 0xFF, usable);
  void* block = side_ == Side::kBefore ? first : first + usable - bytes;
  newest_ = new (start) Mapping{newest_, length, block};
  return block;
}

void GuardedBlocks::release(void* memory) {
  Mapping** link = &newest_;
  // Releasing a block twice runs off the end of the list, and so faults too.
  while ((*link)->block != memory) link = &(*link)->older;
  Mapping* mapping = *link;
  *link = mapping->older;
  munmap(mapping, mapping->length);
}

void GuardedBlocks::release_all() {
  while (newest_ != nullptr) release(newest_->block);
}

}  // namespace ingot::runtime
