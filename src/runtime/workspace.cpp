#include "runtime/workspace.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <ctime>

#include "runtime/pool.h"

namespace ingot::runtime {
namespace {

/// A call that needs more than this takes so long that mapping it afresh hardly shows.
constexpr std::size_t kMostKept = std::size_t{256} << 20;
/// How long memory is kept while calls use only a small part of it.
constexpr std::int64_t kPatienceSeconds = 10;

struct alignas(64) Shelf {
  std::atomic<Workspace*> workspace = nullptr;
};

constinit Shelf shelves[kMaxThreads];
/// A thread looks first where it left its last workspace, which may still be in its caches.
constinit thread_local std::size_t home_shelf = 0;

}  // namespace

/// Lies just before the memory that `allocate` returns.
struct alignas(INGOT_ALIGNMENT) Workspace::Block {
  Block* next;
  Block* previous;  ///< While live.
  int size_class;
};

Workspace* Workspace::take() {
  const std::size_t home = home_shelf;
  for (std::size_t step = 0; step < kMaxThreads; ++step) {
    const std::size_t index = (home + step) % kMaxThreads;
    std::atomic<Workspace*>& shelf = shelves[index].workspace;
    if (shelf.load(std::memory_order_relaxed) == nullptr) continue;
    if (Workspace* workspace = shelf.exchange(nullptr, std::memory_order_acquire)) {
      if (step > 0) home_shelf = index;
      return workspace;
    }
  }
  void* memory = allocate_aligned(sizeof(Workspace));
  return memory == nullptr ? nullptr : new (memory) Workspace;
}

void Workspace::release_all() {
  if (guarded_.enabled()) guarded_.release_all();
  while (live_ != nullptr) release(live_ + 1);
}

void Workspace::give_back() {
  release_all();
  if (holds_too_much()) free_memory();
  wanted_bytes_ = 0;
  const std::size_t home = home_shelf;
  for (std::size_t step = 0; step < kMaxThreads; ++step) {
    const std::size_t index = (home + step) % kMaxThreads;
    if (Workspace* empty = nullptr;
        shelves[index].workspace.compare_exchange_strong(empty, this, std::memory_order_release)) {
      if (step > 0) home_shelf = index;
      return;
    }
  }
  destroy();
}

void Workspace::free_idle() {
  for (Shelf& shelf : shelves) {
    if (shelf.workspace.load(std::memory_order_relaxed) == nullptr) continue;
    if (Workspace* workspace = shelf.workspace.exchange(nullptr)) workspace->destroy();
  }
}

void* Workspace::arena(std::size_t bytes) {
  if (guarded_.enabled()) return guarded_.allocate(bytes);
  wanted_bytes_ += bytes;
  return arena_.reserve(bytes);
}

void* Workspace::allocate(std::size_t bytes) {
  if (guarded_.enabled()) return guarded_.allocate(bytes);
  wanted_bytes_ += bytes;
  const auto size_class =
      static_cast<int>(std::bit_width(std::max<std::size_t>(bytes, INGOT_ALIGNMENT) - 1));
  const bool kept = size_class < kSizeClasses;
  Block* block = kept ? spare_[size_class] : nullptr;
  if (block != nullptr) {
    spare_[size_class] = block->next;
    spare_bytes_ -= std::size_t{1} << size_class;
  } else {
    const std::size_t capacity = kept ? std::size_t{1} << size_class : bytes;
    block = static_cast<Block*>(allocate_aligned(sizeof(Block) + capacity));
    if (block == nullptr) return nullptr;
  }
  *block = {.next = live_, .previous = nullptr, .size_class = size_class};
  if (live_ != nullptr) live_->previous = block;
  live_ = block;
  return block + 1;
}

void Workspace::release(void* memory) {
  if (memory == nullptr) return;
  if (guarded_.enabled()) return guarded_.release(memory);
  Block* block = static_cast<Block*>(memory) - 1;
  (block == live_ ? live_ : block->previous->next) = block->next;
  if (block->next != nullptr) block->next->previous = block->previous;
  if (block->size_class >= kSizeClasses) {
    std::free(block);
    return;
  }
  block->next = std::exchange(spare_[block->size_class], block);
  spare_bytes_ += std::size_t{1} << block->size_class;
}

bool Workspace::holds_too_much() {
  const std::size_t held = arena_.capacity() + spare_bytes_;
  if (held <= kHugePage) return false;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (wanted_bytes_ >= held / 4) last_well_used_ = now.tv_sec;
  return held > kMostKept || now.tv_sec - last_well_used_ > kPatienceSeconds;
}

void Workspace::free_memory() {
  arena_.clear();
  for (Block*& list : spare_) {
    while (list != nullptr) std::free(std::exchange(list, list->next));
  }
  spare_bytes_ = 0;
}

void Workspace::destroy() {
  free_memory();
  this->~Workspace();
  std::free(this);
}

}  // namespace ingot::runtime
