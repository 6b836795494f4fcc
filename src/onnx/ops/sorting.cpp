// Operators that put elements in order.
#include <array>

#include "core/fail.h"
#include "onnx/ops/iteration.h"
#include "onnx/ops/selection.h"
#include "onnx/ops/suppression.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// The order of axes that has `axis` at `place`, and the others as they are.
Axes moving(int axis, int place, int rank) {
  Axes order = axis_range(0, rank);
  order.erase(order.begin() + axis);
  order.insert(order.begin() + place, axis);
  return order;
}

Outputs top_k(Node& node) {
  const Expr x = node.ranked_input(0, 1);
  const int axis = node.axis(x.rank(), -1);
  const int last = x.rank() - 1;
  const Dims k = node.opset() < 10 ? Dims{node.required<std::int64_t>("k")} : node.extents_input(1);
  check_length("K", k.size(), 1);
  node.ignore("sorted");  // Without it any order will do.
  const Expr indices = arg_sort(x.transpose(moving(axis, last, x.rank())),
                                node.flag("largest", true), node.builder().checked_extent(k[0]))
                           .transpose(moving(last, axis, x.rank()));
  return {take_along(x, axis, indices), indices};
}

Expr ascending_order(Expr x) { return arg_sort(x, false, x.extent(0)); }

/// Stable sorts by one column after another, of which the first decides most and so comes last.
Expr lexicographic_order(Expr rows) {
  const Dim& columns = rows.extent(1);
  if (columns == 1) return ascending_order(rows.flatten());
  const auto by_column = [&](const Iteration& at) -> IterationResult {
    const Expr order = at.carried[0];
    const Expr column = at.inside(rows).take(1, columns - 1 - at.number);
    return {{order.take(0, ascending_order(column.take(0, order)))}};
  };
  return iterate(rows.builder(), columns, {iota_beside(rows, rows.extent(0))}, by_column).front();
}

/// The vector that has `values[i]` at `order[i]`.
Expr unsorted(Expr values, Expr order) {
  return put(values.like(0).broadcast(values.shape()), {order}, values);
}

/// Marks each of the sorted rows that differs from the one before it. NaN equals NaN here.
Expr begins_run(Expr rows, Expr order) {
  const Expr place = order.positions(0);
  const Expr row = rows.take(0, order).widened();
  const Expr before = rows.take(0, order.take(0, max(place - 1, 0))).widened();
  Expr same = equal(row, before);
  if (is_float(rows.dtype())) same = same | (is_nan(row) & is_nan(before));
  return any_along(!same, {1}).flatten() | equal(place, 0);
}

Outputs unique(Node& node) {
  const auto* given_axis = node.find<std::int64_t>("axis");
  const Expr x = given_axis != nullptr ? node.input(0) : node.input(0).flatten();
  const int axis = given_axis != nullptr ? checked_axis(*given_axis, x.rank()) : 0;
  const Dim& length = x.extent(axis);
  const Expr slices = x.transpose(moving(axis, 0, x.rank()));
  const Expr rows = slices.reshape({length, graph::product(slices.extents(1, x.rank()))});

  const Expr order = lexicographic_order(rows);
  const Expr begins = begins_run(rows, order);
  const Expr starts = positions_where(begins);
  Expr firsts = order.take(0, starts);
  Expr counts = starts.pad(0, 0, 1, length).slice(0, 1, starts.extent(0)) - starts;
  Expr inverse = unsorted(running_sum(begins.cast(DType::kInt64), 0) - 1, order);
  if (!node.flag("sorted", true)) {
    const Expr appearance = ascending_order(firsts);
    firsts = firsts.take(0, appearance);
    counts = counts.take(0, appearance);
    inverse = unsorted(appearance.positions(0), appearance).take(0, inverse);
  }
  return {x.take(axis, firsts), firsts, inverse, counts};
}

/// Exporters also write an absent scalar as an empty tensor.
std::optional<Expr> optional_scalar(Node& node, int index, DType dtype) {
  const std::optional<Expr> given = node.optional_input(index);
  if (!given || given->size() == 0) return {};
  return given->scalar().cast(dtype);
}

Outputs non_max_suppression(Node& node) {
  const Expr scores = node.ranked_input(1, 3, 3);
  const Expr boxes =
      node.float_input(0).widened().expect_shape({scores.extent(0), scores.extent(2), 4});
  return suppress_overlaps({
      .boxes = boxes,
      .centered = node.flag("center_point_box"),
      .scores = node.float_input(1).widened(),
      .most = optional_scalar(node, 2, DType::kInt64).value_or(node.scalar(DType::kInt64, 0)),
      .overlap_threshold = optional_scalar(node, 3, boxes.dtype()).value_or(boxes.like(0)),
      .score_threshold = optional_scalar(node, 4, scores.widened().dtype()),
  });
}

constexpr auto kOperators = std::to_array<Operator>({
    {"NonMaxSuppression", non_max_suppression},
    {"TopK", top_k, "NaN is greater than any number, as in NumPy and PyTorch."},
    {"Unique", unique, "All NaNs are one value, which sorts last. Strings are not supported."},
});

}  // namespace

Operators sorting_operators() { return kOperators; }

}  // namespace ingot::onnx
