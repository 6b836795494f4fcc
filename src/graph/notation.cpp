#include "graph/notation.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"

namespace ingot::graph::notation {
namespace {

Expr expr_among(const Operand& a, const Operand& b) {
  return a.as<Expr>() != nullptr ? *a.as<Expr>() : *b.as<Expr>();
}

}  // namespace

Dims Expr::extents(int first, int end) const {
  return {shape().begin() + first, shape().begin() + end};
}

Expr Expr::like(const Operand& operand) const {
  if (const auto* expr = operand.as<Expr>()) return *expr;
  if (const auto* real = operand.as<double>()) return wrap(builder_->scalar(dtype(), *real));
  return wrap(builder_->dim(*operand.as<Dim>())).cast(dtype());
}

Expr Expr::positions(int axis) const {
  return wrap(builder_->iota(extent(axis))).placed_at(axis, rank());
}

Expr Expr::cast(DType to) const { return wrap(builder_->cast(value_, to)); }

Expr Expr::widened() const {
  return dtype() == DType::kFloat16 || dtype() == DType::kBFloat16 ? cast(DType::kFloat32) : *this;
}

Expr Expr::apply(Fn fn) const { return wrap(builder_->apply(fn, {value_})); }

Expr Expr::binary(Fn fn, const Operand& a, const Operand& b) {
  const Expr model = expr_among(a, b);
  return model.wrap(model.builder_->apply(fn, {model.like(a).value_, model.like(b).value_}));
}

Expr Expr::reshape(Dims to) const { return wrap(builder_->reshape(value_, std::move(to))); }

Expr Expr::scalar() const {
  builder_->require({graph::equal(size(), 1)}, "expected a scalar, but got %d elements", {size()});
  return reshape({});
}

Expr Expr::squeeze(const Axes& axes) const {
  Dims kept;
  for (int axis = 0; axis < rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      kept.push_back(extent(axis));
    } else {
      builder_->require({graph::equal(extent(axis), 1)},
                        "axis %d has size %d, and only one of size 1 can be squeezed",
                        {axis, extent(axis)});
    }
  }
  return reshape(kept);
}

Expr Expr::placed_at(int axis, int total_rank) const {
  if (axis + rank() > total_rank) {
    fail(Code::kInvalidArgument, "an operand of shape {} has too many axes; expected at most {}",
         graph::to_string(shape()), total_rank - axis);
  }
  Dims placed(total_rank, 1);
  std::ranges::copy(shape(), placed.begin() + axis);
  return reshape(placed);
}

Expr Expr::transpose(const Axes& permutation) const {
  return wrap(builder_->transpose(value_, permutation));
}

Expr Expr::slice(int axis, const Dim& start, const Dim& count, const Dim& step) const {
  return wrap(builder_->slice(value_, axis, start, count, step));
}

Expr Expr::reverse(int axis) const { return slice(axis, extent(axis) - 1, extent(axis), -1); }

Expr Expr::broadcast(const Dims& to) const { return wrap(builder_->broadcast(value_, to)); }

Expr Expr::expect_shape(const Dims& expected) const {
  return wrap(builder_->expect_shape(value_, expected));
}

Expr Expr::repeat(int axis, const Dim& times) const {
  if (times == 1) return *this;
  Dims split = shape();
  split.insert(split.begin() + axis + 1, 1);
  const Expr single = reshape(split);
  split[axis + 1] = times;
  Dims merged = shape();
  merged[axis] = extent(axis) * times;
  return single.broadcast(split).reshape(merged);
}

Expr Expr::pad(int axis, const Dim& before, const Dim& after, const Operand& fill) const {
  const auto border = [&](const Dim& width) {
    Dims border_shape = shape();
    border_shape[axis] = width;
    return like(fill).broadcast(border_shape);
  };
  std::vector<Expr> parts;
  if (before != 0) parts.push_back(border(before));
  parts.push_back(*this);
  if (after != 0) parts.push_back(border(after));
  return concat(parts, axis);
}

Expr Expr::take(int axis, Expr indices) const {
  const Dims result = joined(joined(extents(0, axis), indices.shape()), extents(axis + 1, rank()));
  const int result_rank = static_cast<int>(result.size());
  Axes axes = axis_range(0, axis);
  axes.push_back(graph::kIndexed);
  axes = joined(axes, axis_range(axis + indices.rank(), result_rank));
  return wrap(
      builder_->gather(value_, axes, {indices.placed_at(axis, result_rank).value_}, result));
}

Expr Expr::reduce(Fn combine, const Axes& axes) const {
  return axes.empty() ? *this : wrap(builder_->reduce(combine, value_, axes));
}

Expr Expr::mean(const Axes& axes) const {
  return axes.empty() ? *this : wrap(builder_->mean(value_, axes));
}

Expr select(Expr condition, const Operand& if_true, const Operand& if_false) {
  const Expr model = expr_among(if_true, if_false);
  Builder& builder = condition.builder();
  return {builder, builder.apply(Fn::kSelect, {condition.value(), model.like(if_true).value(),
                                               model.like(if_false).value()})};
}

Expr concat(const std::vector<Expr>& parts, int axis) {
  if (parts.size() == 1) return parts.front();
  Builder& builder = parts.front().builder();
  return {builder, builder.concat(values_of(parts), axis)};
}

Expr matmul(Expr a, Expr b) { return {a.builder(), a.builder().matmul(a.value(), b.value())}; }

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

std::vector<Value*> values_of(const std::vector<Expr>& exprs) {
  std::vector<Value*> values(exprs.size());
  std::ranges::transform(exprs, values.begin(), &Expr::value);
  return values;
}

}  // namespace ingot::graph::notation
