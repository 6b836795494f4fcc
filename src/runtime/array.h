#pragma once

#include <cstddef>
#include <cstdlib>
#include <new>
#include <utility>

namespace ingot::runtime {

/// An owned array of fixed length, since std::vector needs libstdc++ and throws.
template <typename T>
class Array {
 public:
  Array() = default;
  Array(Array&& other) noexcept { *this = std::move(other); }
  Array& operator=(Array&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Array() {
    for (T& element : *this) element.~T();
    std::free(data_);
  }

  /// Replaces the elements with `size` zeroed or default ones. False when memory runs out.
  [[nodiscard]] bool reset(std::size_t size) {
    Array fresh;
    fresh.data_ = static_cast<T*>(std::calloc(size == 0 ? 1 : size, sizeof(T)));
    if (fresh.data_ == nullptr) return false;
    fresh.size_ = size;
    for (T& element : fresh) new (&element) T;
    *this = std::move(fresh);
    return true;
  }

  [[nodiscard]] T* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] T* begin() const { return data_; }
  [[nodiscard]] T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ingot::runtime
