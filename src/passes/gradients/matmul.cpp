#include <algorithm>
#include <utility>

#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

using graph::produced_by;
using graph::Value;
using graph::View;

Expr transposed(Expr x) {
  Axes order = axis_range(0, x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return x.transpose(order);
}

// The value that `value` is a rearrangement or a cast of.
const Value* origin_of(const Value* value) {
  while (true) {
    const auto* op = produced_by<graph::Elementwise>(value);
    if (produced_by<View>(value) == nullptr && produced_by<graph::Reshape>(value) == nullptr &&
        (op == nullptr || op->fn != Fn::kCast)) {
      return value;
    }
    value = value->producer->inputs.front();
  }
}

// Attention discards the rows of queries that see no key, after the product. Their weights are NaN,
// which even a gradient of 0 would carry into that of the values.
Expr left_operand(const Step& at) {
  const Expr a = at.input(0);
  const auto* last = produced_by<graph::Elementwise>(origin_of(at.gradient.value()));
  const bool may_discard = last != nullptr && last->fn == Fn::kSelect &&
                           produced_by<graph::Softmax>(origin_of(at.node.inputs[0])) != nullptr;
  return may_discard ? select(is_nan(a), 0, a) : a;
}

// Whether the operand is a view that swaps the last two axes of a matrix.
bool is_transposed(const Value* operand) {
  const auto* view = produced_by<View>(operand);
  return view != nullptr && !view->axes.empty() && view->axes.back().follows == operand->rank() - 2;
}

// The batch axes along which the operand only repeats a value.
Axes repeated_axes(const Value* operand, const Tape& tape) {
  const auto* view = produced_by<View>(operand);
  if (view == nullptr || !tape.owns(operand)) return {};
  Axes axes = axis_range(0, operand->rank() - 2);
  for (const View::Axis& axis : view->axes) std::erase(axes, axis.follows);
  return axes;
}

// [batch..., rows, columns] with the batch axes `folded` as more rows, and extents of 1 for them.
Expr stacked(Expr x, const Axes& folded) {
  if (folded.empty()) return x;
  const int rows = x.rank() - 2;
  Axes order = axis_range(0, rows);
  Dims shape = x.shape();
  for (const int axis : folded) {
    std::erase(order, axis);
    shape[rows] = shape[rows] * std::exchange(shape[axis], 1);
  }
  return x.transpose(joined(joined(order, folded), {rows, rows + 1})).reshape(shape);
}

// Gives an operand the product of `left`, transposed, and `right`.
void give_product(const Step& at, int index, Expr left, Expr right) {
  const Value* operand = at.node.inputs[index];
  // Weights that serve a whole batch get one long product, and not many that are then summed.
  const Axes repeated = repeated_axes(operand, at.tape);
  left = stacked(left, repeated);
  right = stacked(right, repeated);
  // The product is laid out like what it is the gradient of, which saves a transposition.
  const Expr product = is_transposed(operand) ? transposed(deep_product(transposed(right), left))
                                              : deep_product(transposed(left), right);
  if (repeated.empty()) return at.give(index, product);
  rule(*produced_by<View>(operand), {at.tape, *operand->producer, product});
}

}  // namespace

void rule(const graph::MatMul& /*op*/, const Step& at) {
  if (at.wants(1)) give_product(at, 1, left_operand(at), at.gradient);
  if (at.wants(0)) give_product(at, 0, transposed(at.gradient), transposed(at.input(1)));
}

}  // namespace ingot::passes::gradients
