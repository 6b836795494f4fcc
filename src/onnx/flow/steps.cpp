#include "onnx/flow/steps.h"

#include "core/fail.h"

namespace ingot::onnx {
namespace {

std::vector<Expr> wrapped(graph::Builder& builder, std::span<graph::Value* const> values) {
  std::vector<Expr> exprs;
  exprs.reserve(values.size());
  for (graph::Value* value : values) exprs.emplace_back(builder, value);
  return exprs;
}

}  // namespace

Expr at_position(Expr x, int axis, const Dim& position) {
  graph::View view;
  for (int each = 0; each < x.rank() - 1; ++each) view.axes.push_back({each});
  view.axes.insert(view.axes.begin() + axis, {graph::View::kFixed, position});
  const Dims shape = joined(x.extents(0, axis), x.extents(axis + 1, x.rank()));
  // An empty axis has no position, so this is never run; but a constant would be read at once.
  if (x.extent(axis) == 0) return x.like(0).broadcast(shape);
  return {x.builder(), x.builder().view(x.value(), view, shape)};
}

Expr move_axis(Expr x, int from, int to) {
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return x.transpose(order);
}

Expr checked_lengths(Expr lengths, const Dim& limit) {
  if (!is_integer(lengths.dtype())) {
    fail(Code::kInvalidArgument, "lengths must be integers, but are {}", name_of(lengths.dtype()));
  }
  const Expr given = lengths.cast(DType::kInt64);
  const Expr allowed(lengths.builder(), lengths.builder().iota(limit + 1));
  // A negative index would count from the end, unless it lies before the start.
  return allowed.take(0, select(given < 0, min(given, -limit - 2), given));
}

std::vector<Expr> iterate(graph::Builder& builder, const Dim& count, const std::vector<Expr>& state,
                          const Step& step) {
  const auto body = [&](graph::Builder& into, std::span<graph::Value* const> parameters) {
    const Dim iteration = into.read_dims(parameters[0]).front();
    return joined({into.scalar(DType::kBool, 1)},
                  values_of(step(into, iteration, wrapped(into, parameters.subspan(1)))));
  };
  return wrapped(builder, builder.loop(builder.dim(count), builder.scalar(DType::kBool, 1),
                                       values_of(state), body));
}

}  // namespace ingot::onnx
