#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ingot::graph {

/// Visits the positions of a constant shape in row-major order, keeping a strided offset in step.
class StridedWalk {
 public:
  StridedWalk(std::span<const std::int64_t> shape, std::vector<std::int64_t> strides,
              std::int64_t offset = 0)
      : shape_(shape.begin(), shape.end()),
        strides_(std::move(strides)),
        position_(shape.size()),
        offset_(offset) {}

  /// Returns the current offset and moves on.
  std::int64_t next() {
    const std::int64_t current = offset_;
    for (std::size_t axis = shape_.size(); axis-- > 0;) {
      offset_ += strides_[axis];
      if (++position_[axis] < shape_[axis]) break;
      offset_ -= strides_[axis] * shape_[axis];
      position_[axis] = 0;
    }
    return current;
  }

 private:
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
  std::vector<std::int64_t> position_;
  std::int64_t offset_;
};

}  // namespace ingot::graph
