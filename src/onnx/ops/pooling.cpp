// Reductions over sliding windows, and over whole images.
#include <array>

#include "core/fail.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Expr pool(Expr x, Fn combine, const Sliding& sliding) {
  return {x.builder(), x.builder().pool(x.value(), {combine, sliding.window}, sliding.spatial)};
}

Sliding slide_pool(Node& node, Expr x) {
  if (x.rank() > 5) fail(Code::kUnsupported, "more than 3 spatial axes are not supported");
  return slide(node, x, node.required<Integers>("kernel_shape"), node.flag("ceil_mode"));
}

Outputs max_pool(Node& node) {
  if (node.needs_output(1)) fail(Code::kUnsupported, "the output of indices is not supported");
  node.ignore("storage_order");
  const Expr x = node.ranked_input(0, 3);
  return pool(x, Fn::kMax, slide_pool(node, x));
}

/// How many of each window's taps lie in the input, or in the input and its padding.
Expr count_taps(Expr x, Sliding sliding, bool with_padding) {
  Dims counted = {1, 1};
  Dim taps = 1;
  bool all_inside = true;
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    graph::WindowAxis& window = sliding.window[axis];
    Dim extent = x.extent(axis + 2);
    if (with_padding) {
      extent = extent + window.pad_before + sliding.pads_after[axis];
      window.pad_before = 0;
    } else if (window.pad_before != 0 || sliding.pads_after[axis] != 0) {
      all_inside = false;
    }
    counted.push_back(x.builder().checked_extent(extent));
    taps = taps * window.size;
  }
  return all_inside && !sliding.may_overhang
             ? x.like(taps)
             : pool(x.like(1).broadcast(counted), Fn::kAdd, sliding);
}

Outputs average_pool(Node& node) {
  const Expr input = node.float_input(0, 3);
  const Expr x = input.widened();
  const Sliding sliding = slide_pool(node, x);
  const Expr count = count_taps(x, sliding, node.flag("count_include_pad"));
  return (pool(x, Fn::kAdd, sliding) / count).cast(input.dtype());
}

/// The p-norm of the first input, over whatever `sum` adds up.
template <typename Sum>
Expr p_norm(Node& node, const Sum& sum) {
  const Expr input = node.float_input(0, 3);
  const Expr x = input.widened();
  const std::int64_t p = node.integer("p", 2);
  if (p < 1) fail(Code::kInvalidArgument, "'p' must be positive, but is {}", p);
  const Expr norm = p == 2 ? sqrt(sum(x * x)) : pow(sum(pow(abs(x), p)), 1.0 / p);
  return norm.cast(input.dtype());
}

Outputs lp_pool(Node& node) {
  return p_norm(node, [&](Expr x) { return pool(x, Fn::kAdd, slide_pool(node, x)); });
}

Axes spatial_axes(Expr x) { return axis_range(2, x.rank()); }

Outputs global_lp_pool(Node& node) {
  return p_norm(node, [](Expr x) { return x.sum(spatial_axes(x)); });
}

Outputs global_average_pool(Node& node) {
  const Expr x = node.float_input(0, 2);
  return x.mean(spatial_axes(x));
}

Outputs global_max_pool(Node& node) {
  const Expr x = node.float_input(0, 2);
  return x.reduce(Fn::kMax, spatial_axes(x));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"AveragePool", average_pool},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_max_pool},
    {"LpPool", lp_pool},
    {"MaxPool", max_pool},
});

}  // namespace

Operators pooling_operators() { return kOperators; }

}  // namespace ingot::onnx
