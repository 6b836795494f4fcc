// The primitives that work along axes.
#include "passes/gradients/kinks.h"
#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

Expr scan(Fn combine, Expr x, int axis) {
  return {x.builder(), x.builder().scan(combine, x.value(), axis)};
}

Expr sums_from_end(Expr x, int axis) { return scan(Fn::kAdd, x.reverse(axis), axis).reverse(axis); }

// Only the first true element along `axes`, in row-major order.
Expr first_only(Expr mask, const Axes& axes) {
  Dims shape(mask.rank(), 1);
  for (const int axis : axes) shape[axis] = mask.extent(axis);
  const Dim count = product(shape);
  const Expr order = iota(mask.builder(), count).reshape(shape);
  return equal(select(mask, order, count).reduce(Fn::kMin, axes), order);
}

// A factor after the first zero has no effect, and that zero has the effect that a 1 would have.
Expr running_product_gradient(Expr g, Expr x, Expr y, int axis) {
  const Expr is_zero = equal(x, 0);
  const Expr zeros = scan(Fn::kAdd, is_zero.cast(DType::kInt64), axis);
  const Expr is_first_zero = is_zero & equal(zeros, 1);
  const Expr past_first_zero = scan(Fn::kMul, select(is_first_zero, 1, x), axis);
  return select(is_first_zero, sums_from_end(chained(g, past_first_zero), axis),
                sums_from_end(chained(g, y), axis) / without_zeros(x));
}

}  // namespace

void rule(const graph::Reduce& op, const Step& at) {
  const Expr g = at.gradient;
  if (op.combine == Fn::kAdd) return at.give(0, g.broadcast(at.shape(0)));
  const Expr x = at.input(0);
  if (op.combine == Fn::kMul) {
    const Expr zeros = equal(x, 0).cast(DType::kInt64).sum(op.axes);
    const Expr rest = without_zeros(x).reduce(Fn::kMul, op.axes);
    return at.give(0, chained(g, other_factors(x, rest, zeros)));
  }
  // Each use has a test of its own, which is cheaper than storing one for both.
  const auto wins = [&] { return attains(x, op.combine, at.output()); };
  at.give(0, tie_of(at.node) == Tie::kFirst
                 ? select(first_only(wins(), op.axes), g, 0)
                 : select(wins(), g / wins().cast(g.dtype()).sum(op.axes), 0));
}

void rule(const graph::Scan& op, const Step& at) {
  const Expr g = at.gradient;
  if (op.combine == Fn::kAdd) return at.give(0, sums_from_end(g, op.axis));
  const Expr x = at.input(0);
  if (op.combine == Fn::kMul) {
    return at.give(0, running_product_gradient(g, x, at.output(), op.axis));
  }
  const Expr records = select(attains(x, op.combine, at.output()), x.positions(op.axis), 0);
  Axes axes = axis_range(0, x.rank());
  axes[op.axis] = graph::kIndexed;
  at.tape.add_scattered(at.node.inputs[0], {axes, {scan(Fn::kMax, records, op.axis)}, g});
}

// A row whose scores are all hidden is NaN, so a model that has such rows discards them.
void rule(const graph::Softmax& op, const Step& at) {
  const Expr g = at.gradient;
  const Expr y = at.output();
  at.give(0, op.log ? g - chained(g.sum({op.axis}), exp(y))
                    : chained(g - chained(g, y).sum({op.axis}), y));
}

void rule(const graph::Normalize& op, const Step& at) {
  const Expr g = at.gradient;
  const Expr x = at.input(0);
  const Expr y = at.output();
  const Axes row = {x.rank() - 1};
  const Expr deviation = op.center ? x - x.mean(row) : x;
  const Expr factor = 1 / sqrt((deviation * deviation).mean(row) + op.epsilon);
  const Expr centered = op.center ? g - g.mean(row) : g;
  at.give(0, chained(centered - chained(chained(g, y).mean(row), y), factor));
}

}  // namespace ingot::passes::gradients
