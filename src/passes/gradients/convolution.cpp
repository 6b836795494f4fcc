// The input's gradient is another convolution, and the weights' is a product over all pixels.
#include "passes/gradients/rules.h"
#include "passes/gradients/windows.h"

namespace ingot::passes::gradients {
namespace {

using graph::Conv;
using graph::kIndexed;
using graph::WindowAxis;

// With fewer channels than this, a copy of patches runs its lanes along the pixels instead.
constexpr std::int64_t kFewChannels = 6;

// The padded input's positions that are equal modulo a stride, a phase, meet the same taps. So each
// phase is a convolution of stride 1, and all of them are one with more filters.
Expr input_gradient(const Conv& op, Expr g, Expr weights, const Dims& shape) {
  const int rank = static_cast<int>(op.window.size());
  const Dim filters = floor_div(weights.extent(0), op.groups);
  const Dim& channels = weights.extent(1);
  Conv back{.groups = op.groups};
  Dims taps;
  Dims phases;
  Dims steps;
  Axes tap_axes;
  Axes phase_axes;
  Axes interleaved = {0};
  // It becomes [groups, filters, channels, (taps, phases)...].
  Expr w = split_axis(weights, 0, {op.groups, filters});
  for (int i = 0; i < rank; ++i) {
    const WindowAxis& along = op.window[i];
    const int axis = 3 + 2 * i;
    if (along.stride == 1) {
      w = split_axis(w, axis, {along.size, 1});
      back.window.push_back({along.size, 1, along.dilation, along.reach(1) - 1 - along.pad_before});
      steps.push_back(shape[2 + i]);
    } else {
      const Dim count = ceil_div(along.reach(1), along.stride);
      const Dim reached = min(along.reach(1), along.stride);
      w = placed(spread(w, axis, along.dilation), axis, 0, count * reached);
      w = split_axis(w, axis, {count, reached});
      back.window.push_back({count.offset(), 1, 1, count - 1});
      steps.push_back(ceil_div(max(shape[2 + i] + along.pad_before, 0), along.stride));
    }
    taps.push_back(w.extent(axis));
    phases.push_back(w.extent(axis + 1));
    tap_axes.push_back(axis);
    phase_axes.push_back(axis + 1);
    interleaved = joined(interleaved, {3 + rank + i, 2 + i});
  }
  const Dims outputs = joined(joined({op.groups}, phases), {channels});
  w = w.transpose(joined(joined(joined({0}, phase_axes), {2, 1}), tap_axes))
          .reshape(joined({product(outputs), filters}, taps));
  for (int i = 0; i < rank; ++i) w = w.reverse(2 + i);

  // [n, (steps, phases)..., groups, channels]
  Expr x = Expr(g.builder(), g.builder().conv(g.value(), w.value(), back, steps))
               .reshape(joined(joined({shape[0]}, outputs), steps))
               .transpose(joined(interleaved, {1, 2 + rank}));
  Dims padded = {shape[0], shape[1]};
  for (int i = 0; i < rank; ++i) {
    x = x.pad(2 + 2 * i, 0, op.window[i].stride - phases[i], 0);
    padded.push_back(steps[i] * op.window[i].stride);
  }
  x = as_image(x, padded);
  for (int i = 0; i < rank; ++i) {
    const Dim pad = op.window[i].stride == 1 ? 0 : op.window[i].pad_before;
    x = x.pad(2 + i, max(-pad, 0), 0, 0).slice(2 + i, max(pad, 0), shape[2 + i]);
  }
  return x;
}

// Like grouped_gradient, this takes images as pixels. Both give their sums by group, tap, channel
// and filter.
Expr depthwise_gradient(const Windows& windows, Expr g, Expr x) {
  const Expr inputs = windows.inputs();
  const Expr seen = windows.or_padding(x.take(1, inputs), inputs.placed_at(1, 4), 0);
  return (seen * split_axis(g, 1, {1, g.extent(1)})).sum({0, 2}).transpose({3, 1, 0, 2});
}

// [groups, taps * channels, n * output pixels], from `x` of [n, pixels, groups, channels].
Expr patches_of(const Windows& windows, Expr x) {
  const Expr inputs = windows.inputs();
  const Dim& taps = inputs.extent(0);
  const Dim& pixels = inputs.extent(1);
  const Dim& groups = x.extent(2);
  const Dim& channels = x.extent(3);
  const auto taken = [&](const Axes& axes, Expr table, const Dims& shape) {
    return windows.or_padding(gather(x, axes, {table}, shape), table, 0);
  };
  if (channels.offset() < kFewChannels) {
    return taken({3, kIndexed, 0, 2}, inputs.reshape({taps, 1, 1, pixels}),
                 {groups, taps, channels, x.extent(0), pixels})
        .reshape({groups, taps * channels, x.extent(0) * pixels});
  }
  return taken({0, kIndexed, 2, 4}, inputs.transpose({1, 0}).reshape({pixels, 1, taps, 1}),
               {x.extent(0), pixels, groups, taps, channels})
      .reshape({x.extent(0) * pixels, groups, taps * channels})
      .transpose({1, 2, 0});
}

Expr grouped_gradient(const Conv& op, const Windows& windows, Expr g, Expr x) {
  const auto by_group = [&](Expr image) {
    return image.reshape(
        {image.extent(0) * image.extent(1), op.groups, floor_div(image.extent(2), op.groups)});
  };
  const Expr patches =
      windows.is_pointwise()
          ? by_group(x).transpose({1, 2, 0})
          : patches_of(windows, split_axis(x, 2, {op.groups, floor_div(x.extent(2), op.groups)}));
  return deep_product(patches, by_group(g).transpose({1, 0, 2}));
}

Expr weights_gradient(const Conv& op, Expr g, Expr x, const Dims& shape) {
  const Windows windows(g.builder(), op.window, x.shape(), g.shape());
  const Dim filters = floor_div(shape[0], op.groups);
  const Expr sums = shape[1] == 1 && filters == 1
                        ? depthwise_gradient(windows, as_pixels(g), as_pixels(x))
                        : grouped_gradient(op, windows, as_pixels(g), as_pixels(x));
  return sums.reshape({op.groups, product(std::span(shape).subspan(2)), shape[1], filters})
      .transpose({0, 3, 2, 1})
      .reshape(shape);
}

}  // namespace

void rule(const Conv& op, const Step& at) {
  if (at.wants(1)) at.give(1, weights_gradient(op, at.gradient, at.input(0), at.shape(1)));
  if (at.wants(0)) at.give(0, input_gradient(op, at.gradient, at.input(1), at.shape(0)));
}

}  // namespace ingot::passes::gradients
