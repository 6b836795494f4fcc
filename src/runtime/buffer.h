#pragma once

#include <cstddef>

namespace ingot::runtime {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Memory at a multiple of INGOT_ALIGNMENT that is used again and again, in huge pages if large.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { clear(); }

  /// Room for `bytes`, at most PTRDIFF_MAX, with undefined contents. Null when memory runs out.
  std::byte* reserve(std::size_t bytes) {
    return data_ != nullptr && bytes <= capacity_ ? data_ : grow(bytes);
  }
  /// Returns the memory to the system.
  void clear();

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

 private:
  std::byte* grow(std::size_t bytes);

  std::byte* data_ = nullptr;
  std::size_t capacity_ = 0;
};

/// At least `bytes`, at a multiple of INGOT_ALIGNMENT, for std::free. Null when memory runs out.
void* allocate_aligned(std::size_t bytes);

constexpr std::size_t round_up(std::size_t size, std::size_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

}  // namespace ingot::runtime
