// Picking and placing elements by their positions, for operators that compute those.
#pragma once

#include <string>

#include "onnx/expr.h"

namespace ingot::onnx {

/// The int64 vector 0, 1, 2, ..., built where `beside` is.
inline Expr iota_beside(Expr beside, const Dim& count) {
  return {beside.builder(), beside.builder().iota(count)};
}

inline Expr arg_sort(Expr x, bool descending, const Dim& count) {
  return {x.builder(), x.builder().arg_sort(x.value(), {descending}, count)};
}

/// The positions of the true elements of a vector.
inline Expr positions_where(Expr mask) {
  return {mask.builder(), mask.builder().compact(mask.value())};
}

inline Expr running_sum(Expr x, int axis) {
  return {x.builder(), x.builder().scan(Fn::kAdd, x.value(), axis)};
}

/// Whether any element along `axes` is true. The axes stay, with extent 1.
inline Expr any_along(Expr condition, const Axes& axes) {
  return condition.cast(DType::kInt32).reduce(Fn::kMax, axes) > 0;
}

/// NumPy's take_along_axis.
inline Expr take_along(Expr x, int axis, Expr indices) {
  Axes axes = axis_range(0, x.rank());
  axes[axis] = graph::kIndexed;
  return {x.builder(), x.builder().gather(x.value(), axes, {indices.value()}, indices.shape())};
}

/// A copy of `x` with `updates` written where `indices`, one for each axis, point.
inline Expr put(Expr x, const std::vector<Expr>& indices, Expr updates) {
  return {x.builder(), x.builder().scatter(x.value(), {Axes(x.rank(), graph::kIndexed), {}},
                                           updates.value(), values_of(indices))};
}

/// The value of an integer or bool that has one element, as an extent.
inline Dim as_extent(Expr x) {
  graph::Builder& builder = x.builder();
  return builder.checked_extent(builder.read_dims(x.scalar().cast(DType::kInt64).value()).front());
}

/// Fails unless every element is true: now if that is known, and otherwise the call.
/// The rows of a batch stay independent.
inline void require_all(Expr condition, const std::string& message) {
  graph::Builder& builder = condition.builder();
  const Expr violations = (!condition).cast(DType::kInt64).sum(axis_range(0, condition.rank()));
  builder.require({graph::equal(builder.read_dims(violations.value()).front(), 0)}, message);
}

}  // namespace ingot::onnx
