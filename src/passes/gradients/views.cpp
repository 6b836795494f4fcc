// The primitives that only move elements.
#include <algorithm>

#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

using graph::View;

// That of a free axis which is broadcast if it turns out to be 1.
bool is_zero_or_one(const Dim& step) { return always_at_most(0, step) && always_at_most(step, 1); }

// Whether padding with zeros undoes the view, and does so at a fair price.
bool is_regular(const View& view, const Tape& tape) {
  constexpr std::int64_t kLongestStep = 64;
  return std::ranges::all_of(view.axes, [&](const View::Axis& axis) {
    if (tape.changes_between_iterations(axis.start)) return false;
    if (axis.follows == View::kFixed) return true;
    const bool is_short = axis.step.constant() && std::abs(axis.step.offset()) <= kLongestStep;
    return std::ranges::count(view.axes, axis.follows, &View::Axis::follows) == 1 &&
           (is_short || is_zero_or_one(axis.step));
  });
}

Expr summed_over_repeats(const View& view, Expr gradient) {
  Axes repeated = axis_range(0, gradient.rank());
  for (const View::Axis& axis : view.axes) std::erase(repeated, axis.follows);
  return gradient.sum(repeated);
}

Scattered as_scattered(const View& view, Expr gradient) {
  Scattered part{.gradient = gradient};
  for (const auto& [follows, start, step] : view.axes) {
    const bool is_plain = follows != View::kFixed && start == 0 && step == 1;
    part.axes.push_back(is_plain ? follows : graph::kIndexed);
    if (is_plain) continue;
    const Expr first(gradient.builder(), gradient.builder().dim(start));
    part.indices.push_back(follows == View::kFixed ? first
                                                   : gradient.positions(follows) * step + first);
  }
  return part;
}

// With the axes of the view's input, and their extents those of the output.
Expr untransposed(const View& view, Expr gradient) {
  View back{std::vector<View::Axis>(gradient.rank())};
  Dims shape(view.axes.size(), 1);
  for (int axis = 0; axis < std::ssize(view.axes); ++axis) {
    const int follows = view.axes[axis].follows;
    if (follows == View::kFixed) continue;
    back.axes[follows].follows = axis;
    shape[axis] = gradient.extent(follows);
  }
  return {gradient.builder(), gradient.builder().view(gradient.value(), back, shape)};
}

// For an axis that is not read in steps of 1. The result has the input's `extent`.
Expr unstepped(Expr g, int axis, const View::Axis& read, const Dim& extent) {
  if (const std::int64_t step = read.step.constant().value_or(0); step != 0) {
    const Dim lowest = step > 0 ? read.start : read.start + (g.extent(axis) - 1) * step;
    return placed(spread(step > 0 ? g : g.reverse(axis), axis, std::abs(step)), axis, lowest,
                  extent);
  }
  const Expr stands_still = equal(Expr(g.builder(), g.builder().dim(read.step)), 0);
  return select(stands_still, placed(g.sum({axis}), axis, read.start, extent),
                placed(g, axis, read.start, extent));
}

}  // namespace

void rule(const graph::Reshape& /*op*/, const Step& at) {
  at.give(0, at.gradient.reshape(at.shape(0)));
}

void rule(const View& op, const Step& at) {
  const graph::Value* input = at.node.inputs[0];
  Expr g = summed_over_repeats(op, at.gradient);
  if (!is_regular(op, at.tape)) return at.tape.add_scattered(input, as_scattered(op, g));

  g = untransposed(op, g);
  Axes sliced;
  for (int axis = 0; axis < g.rank(); ++axis) {
    const View::Axis& read = op.axes[axis];
    if (read.follows != View::kFixed && read.step != 1) {
      g = unstepped(g, axis, read, input->shape[axis]);
    } else if (read.start != 0 || g.extent(axis) != input->shape[axis]) {
      sliced.push_back(axis);
    }
  }
  if (sliced.empty()) return at.give(0, g);
  for (const int axis : std::span(sliced).subspan(1)) {
    g = placed(g, axis, op.axes[axis].start, input->shape[axis]);
  }
  at.tape.add_slice(input, sliced[0], op.axes[sliced[0]].start, g);
}

void rule(const graph::Concat& op, const Step& at) {
  Dim start = 0;
  for (int part = 0; part < std::ssize(at.node.inputs); ++part) {
    const Dim& count = at.shape(part)[op.axis];
    at.give(part, at.gradient.slice(op.axis, start, count));
    start = start + count;
  }
}

}  // namespace ingot::passes::gradients
