// Reductions over sliding windows, and over whole images.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Sliding slide_pool(Node& node, Expr x) {
  const auto kernel = node.required<Integers>("kernel_shape");
  return slide(node, x.extents(2, x.rank()), {kernel.begin(), kernel.end()},
               node.flag("ceil_mode") ? Fit::kRoundUp : Fit::kRoundDown);
}

/// Where in all of `x` each of `maxima` first occurs in its window; -1 if that holds only padding.
Expr positions_of_maxima(Node& node, Expr x, Expr maxima, const Sliding& sliding, bool by_columns) {
  const Dims image = x.extents(2, x.rank());
  const Dim planes = x.extent(0) * x.extent(1);
  const Dim pixels = graph::product(image);
  const Expr taps = tap_pixels(node, sliding, image);
  const Expr seen = x.widened().reshape({planes, pixels}).take(1, min(taps, pixels - 1));
  const Expr wanted = maxima.widened().reshape({planes, 1, taps.extent(1)});
  const Expr first = select(equal(seen, wanted) | !equal(seen, seen), taps, pixels)
                         .reduce(Fn::kMin, {1})
                         .squeeze({1});
  Expr pixel = first;
  if (by_columns) {
    Axes reversed = axis_range(0, x.rank() - 2);
    std::ranges::reverse(reversed);
    pixel = node.iota(pixels)
                .reshape({image.rbegin(), image.rend()})
                .transpose(reversed)
                .flatten()
                .take(0, min(first, pixels - 1));
  }
  return select(first < pixels, pixel + first.positions(0) * pixels, -1).reshape(maxima.shape());
}

Outputs max_pool(Node& node) {
  const Expr x = node.ranked_input(0, 3);
  const Sliding sliding = slide_pool(node, x);
  const Expr y = pooled(x, Fn::kMax, sliding);
  const bool by_columns = node.flag("storage_order");
  if (!node.needs_output(1)) return y;
  return {y, positions_of_maxima(node, x, y, sliding, by_columns)};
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
             : pooled(x.like(1).broadcast(counted), Fn::kAdd, sliding);
}

Outputs average_pool(Node& node) {
  const Expr input = node.float_input(0, 3);
  const Expr x = input.widened();
  const Sliding sliding = slide_pool(node, x);
  const Expr count = count_taps(x, sliding, node.flag("count_include_pad"));
  return (pooled(x, Fn::kAdd, sliding) / count).cast(input.dtype());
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
  return p_norm(node, [&](Expr x) { return pooled(x, Fn::kAdd, slide_pool(node, x)); });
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
    {"AveragePool", average_pool,
     "With `count_include_pad`, the part of a window that overhangs the padding does not count, as "
     "in ONNX Runtime and PyTorch. A short input is treated as by `MaxPool`."},
    {"GlobalAveragePool", global_average_pool},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_max_pool},
    {"LpPool", lp_pool, "A short input is treated as by `MaxPool`."},
    {"MaxPool", max_pool,
     "A padded axis that falls short of the window by less than a stride has one window, as in "
     "ONNX Runtime. A free axis that is shorter still may fail the call instead of giving none."},
});

}  // namespace

Operators pooling_operators() { return kOperators; }

}  // namespace ingot::onnx
