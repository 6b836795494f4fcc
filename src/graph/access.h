// Index maps: where in a flat buffer each position of a shape lies.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/ops.h"

namespace ingot::graph {

/// Position (i0, i1, ...) is the element `offset + i0 * strides[0] + i1 * strides[1] + ...`.
struct Access {
  Dim offset = 0;
  Dims strides;

  static Access dense(std::span<const Dim> shape) { return {0, dense_strides(shape)}; }
  /// Dense, with the axes lying in memory in `order`, outermost first.
  static Access dense(std::span<const Dim> shape, std::span<const int> order);

  /// The same elements, seen through `view` as a tensor of rank `rank`.
  [[nodiscard]] Access viewed(const View& view, std::size_t rank) const;
  /// Axis `i` of the result is axis `order[i]` of this.
  [[nodiscard]] Access transposed(std::span<const int> order) const;
  /// The same elements in the same order under the shape `to`, if strides can express that.
  [[nodiscard]] std::optional<Access> reshaped(const Dims& from, const Dims& to) const;
  /// Whether this walks `shape` through consecutive elements.
  [[nodiscard]] bool is_contiguous(const Dims& shape) const;
  /// The axes by falling stride; those that do not move keep their places.
  [[nodiscard]] std::vector<int> memory_order(const Dims& shape) const;

  bool operator==(const Access&) const = default;
};

/// 0, 1, ..., rank - 1.
std::vector<int> natural_order(std::size_t rank);
std::vector<int> inverse(std::span<const int> order);

template <typename T>
std::vector<T> permuted(const std::vector<T>& items, std::span<const int> order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

}  // namespace ingot::graph
