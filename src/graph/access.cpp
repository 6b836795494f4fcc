#include "graph/access.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ingot::graph {

std::vector<int> natural_order(std::size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

std::vector<int> inverse(std::span<const int> order) {
  std::vector<int> result(order.size());
  for (int axis = 0; axis < order.size(); ++axis) result[order[axis]] = axis;
  return result;
}

Access Access::dense(std::span<const Dim> shape, std::span<const int> order) {
  return dense(permuted(Dims(shape.begin(), shape.end()), order)).transposed(inverse(order));
}

Access Access::viewed(const View& view, std::size_t rank) const {
  Access result{offset, Dims(rank)};
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    const auto& [follows, start, step] = view.axes[axis];
    result.offset = result.offset + start * strides[axis];
    if (follows == View::kFixed) continue;
    result.strides[follows] = result.strides[follows] + step * strides[axis];
  }
  return result;
}

Access Access::transposed(std::span<const int> order) const {
  return {offset, permuted(strides, order)};
}

std::optional<Access> Access::reshaped(const Dims& from, const Dims& to) const {
  Access result{offset, Dims(to.size())};
  if (product(from) == 0 || product(to) == 0) return result;

  // Runs of axes that step evenly, innermost first.
  struct Run {
    Dim extent, stride;
  };
  std::vector<Run> runs;
  for (std::size_t axis = from.size(); axis-- > 0;) {
    if (from[axis] == 1) continue;
    if (!runs.empty() && strides[axis] == runs.back().extent * runs.back().stride) {
      runs.back().extent = runs.back().extent * from[axis];
    } else {
      runs.push_back({from[axis], strides[axis]});
    }
  }

  // Each run must be covered by whole new axes. The outermost needs no proof, since the element
  // counts agree at run time.
  std::size_t run = 0;
  Dim covered = 1;
  for (std::size_t axis = to.size(); axis-- > 0 && !runs.empty();) {
    if (to[axis] == 1) continue;
    result.strides[axis] = runs[run].stride * covered;
    covered = covered * to[axis];
    if (run + 1 < runs.size() && covered == runs[run].extent) {
      ++run;
      covered = 1;
    }
  }
  if (run + 1 < runs.size()) return {};
  return result;
}

bool Access::is_contiguous(const Dims& shape) const {
  const Dims expected = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != expected[axis]) return false;
  }
  return true;
}

std::vector<int> Access::memory_order(const Dims& shape) const {
  std::vector<int> order = natural_order(shape.size());
  std::vector<int> places = order;
  std::erase_if(places, [&](int axis) { return shape[axis] == 1 || strides[axis] == 0; });
  std::vector<int> moving = places;
  // Large, so that an extent divided down by a network's strides still counts for more than 1.
  constexpr double kTypicalExtent = 1024;
  std::ranges::sort(moving, {}, [&](int axis) {
    return std::pair(-std::abs(strides[axis].estimate(kTypicalExtent)), axis);
  });
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = moving[i];
  return order;
}

}  // namespace ingot::graph
