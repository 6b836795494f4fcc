// Reductions, and their running forms.
#include <algorithm>
#include <array>
#include <limits>

#include "onnx/ops/arg_extremum.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// `formula` keeps the axes. They became an input in the opset `since`.
template <Expr (*formula)(Expr, const Axes&), std::int64_t since = 18>
Outputs reduction(Node& node) {
  const Expr x = node.input(0);
  Axes axes = checked_axes(node.list("axes", 1, since).value_or(Integers()), x.rank());
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  std::ranges::sort(axes);
  const Expr y = formula(x.widened(), axes).cast(x.dtype());
  return node.flag("keepdims", true) ? y : y.squeeze(axes);
}

Expr as_float(Expr x) { return is_float(x.dtype()) ? x : x.cast(DType::kFloat64); }
Expr as_number(Expr x) { return x.dtype() == DType::kBool ? x.cast(DType::kUInt8) : x; }

template <Fn combine>
Expr plain(Expr x, const Axes& axes) {
  return as_number(x).reduce(combine, axes);
}

Expr mean(Expr x, const Axes& axes) {
  if (is_float(x.dtype())) return x.mean(axes);
  Dim count = 1;
  for (const int axis : axes) count = count * x.extent(axis);
  return x.cast(is_signed_integer(x.dtype()) ? DType::kInt64 : DType::kUInt64).sum(axes) /
         max(count, 1);
}

Expr sum_square(Expr x, const Axes& axes) { return (x * x).sum(axes); }
Expr l1(Expr x, const Axes& axes) { return abs(x).sum(axes); }
Expr l2(Expr x, const Axes& axes) { return sqrt(sum_square(as_float(x), axes)); }
Expr log_sum(Expr x, const Axes& axes) { return log(as_float(x).sum(axes)); }

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr log_sum_exp(Expr x, const Axes& axes) {
  x = as_float(x);
  const Expr peak = x.reduce(Fn::kMax, axes);
  const Expr shift = select(abs(peak) < kInfinity, peak, 0);
  return log(exp(x - shift).sum(axes)) + shift;
}

template <Fn extremum>
Outputs arg_reduction(Node& node) {
  const Expr x = as_number(node.input(0));
  const int axis = node.axis(x.rank(), 0);
  node.builder().require({graph::at_most(1, x.extent(axis))},
                         "axis %d is empty, so it has no extremum", {axis});
  const Expr y = arg_extremum(x, extremum, axis, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? y : y.squeeze({axis});
}

template <Fn combine>
Outputs cumulative(Node& node) {
  Expr x = node.input(0);
  const Integers axes = node.constant_input(1);
  check_length("axis", axes.size(), 1);
  const int axis = checked_axis(axes.front(), x.rank());
  const bool reverse = node.flag("reverse");
  if (reverse) x = x.reverse(axis);
  Expr y = node.wrap(node.builder().scan(combine, x.value(), axis));
  if (node.flag("exclusive")) {
    y = y.pad(axis, 1, 0, combine == Fn::kMul ? 1 : 0).slice(axis, 0, x.extent(axis));
  }
  return reverse ? y.reverse(axis) : y;
}

Expr log_add_exp(Expr a, Expr b) {
  const Expr peak = max(a, b);
  return select(abs(peak) < kInfinity, peak + exp(-abs(a - b)).apply(Fn::kLog1p), peak);
}

/// No one shift suits every prefix. So each round joins a span with the one before it, and the
/// spans double until they reach the start.
Outputs log_cumulative_sum_exp(Node& node) {
  const Expr x = node.float_input(0, 1);
  const int axis = node.axis(x.rank(), 0);
  const Dim& length = x.extent(axis);
  const auto round = [&](graph::Builder& into, std::span<graph::Value* const> parameters) {
    const Expr y(into, parameters[1]);
    const Expr span(into, parameters[2]);
    const Expr earlier = Expr(into, into.iota(length)) - span;
    const Expr joined = log_add_exp(y, y.take(axis, max(earlier, 0)));
    return values_of(
        {span * 2 < length, select(earlier.placed_at(axis, x.rank()) < 0, y, joined), span * 2});
  };
  constexpr int kMostRounds = 64;
  const Values results = node.builder().loop(
      node.scalar(DType::kInt64, kMostRounds).value(), node.scalar(DType::kBool, 1).value(),
      values_of({x.widened(), node.scalar(DType::kInt64, 1)}), round);
  return node.wrap(results[0]).cast(x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"ArgMax", arg_reduction<Fn::kMax>},
    {"ArgMin", arg_reduction<Fn::kMin>},
    {"CumProd", cumulative<Fn::kMul>},
    {"CumSum", cumulative<Fn::kAdd>},
    {"LogCumSumExp", log_cumulative_sum_exp},
    {"ReduceL1", reduction<l1>},
    {"ReduceL2", reduction<l2>},
    {"ReduceLogSum", reduction<log_sum>},
    {"ReduceLogSumExp", reduction<log_sum_exp>},
    {"ReduceMax", reduction<plain<Fn::kMax>>},
    {"ReduceMean", reduction<mean>},
    {"ReduceMin", reduction<plain<Fn::kMin>>},
    {"ReduceProd", reduction<plain<Fn::kMul>>},
    {"ReduceSum", reduction<plain<Fn::kAdd>, 13>},
    {"ReduceSumSquare", reduction<sum_square>},
});

}  // namespace

Operators reduction_operators() { return kOperators; }

}  // namespace ingot::onnx
