// Convolutions: ordinary, deformable and transposed.
#include <array>
#include <numeric>

#include "core/fail.h"
#include "onnx/ops/pixels.h"
#include "onnx/ops/selection.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

struct Filter {
  Expr weights;
  Dims kernel;
  std::int64_t groups;
  Dim group_size;  ///< In all three operators, the groups divide the weights' first axis.
};

Filter read_filter(Node& node, Expr x) {
  const Expr weights = node.ranked_input(1, x.rank(), x.rank());
  const std::string shape = graph::to_string(weights.shape());
  Dims kernel = weights.extents(2, x.rank());
  if (const auto* declared = node.find<Integers>("kernel_shape")) {
    const auto fixed = graph::constant_shape(kernel);
    if (declared->size() != kernel.size() || (fixed && fixed != *declared)) {
      fail(Code::kInvalidArgument, "'kernel_shape' is [{}], but the weights' shape is {}",
           fmt::join(*declared, ", "), shape);
    }
    kernel.assign(declared->begin(), declared->end());
  }
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > kMaxWindowAttribute || weights.size() == 0 ||
      weights.extent(0).constant().value_or(0) % groups != 0) {
    fail(Code::kInvalidArgument, "weights of shape {} cannot be split into {} groups", shape,
         groups);
  }
  return {weights.expect_shape(joined(weights.extents(0, 2), kernel)), kernel, groups,
          floor_div(weights.extent(0), groups)};
}

/// `x`, which is required to have so many channels.
Expr with_channels(Expr x, const Dim& channels) {
  x.builder().require({graph::equal(x.extent(1), channels)},
                      "the weights are for %d channels, but the input has %d",
                      {channels, x.extent(1)});
  return x.expect_shape(joined({x.extent(0), channels}, x.extents(2, x.rank())));
}

Expr add_bias(Expr y, const std::optional<Expr>& bias) {
  return bias ? y + bias->expect_shape({y.extent(1)}).placed_at(1, y.rank()) : y;
}

/// The convolution whose patches, [n, windows, taps, channels], are in memory.
Expr multiply_patches(Expr patches, const Filter& filter, const Dims& spatial) {
  const Dim rows = patches.extent(0) * patches.extent(1);
  const Dim& taps = patches.extent(2);
  const Dim& inputs = filter.weights.extent(1);
  const Expr left = patches.reshape({rows, taps, filter.groups, inputs})
                        .transpose({2, 0, 1, 3})
                        .reshape({filter.groups, rows, taps * inputs});
  const Expr right = filter.weights.widened()
                         .reshape({filter.groups, filter.group_size, inputs, taps})
                         .transpose({0, 3, 2, 1})
                         .reshape({filter.groups, taps * inputs, filter.group_size});
  const Dims shape = joined(joined({patches.extent(0)}, spatial), {filter.weights.extent(0)});
  return channels_first(matmul(left, right).transpose({1, 0, 2}).reshape(shape));
}

/// The kernels need to know the weights' shape, and a matrix product does not.
Expr conv_of_free_weights(Node& node, Expr x, const Filter& filter, const Sliding& sliding) {
  const Expr image = with_channels(x, filter.weights.extent(1) * filter.groups).widened();
  const Dims spatial = x.extents(2, x.rank());
  const Expr pixels = tap_pixels(node, sliding, spatial).transpose({1, 0});
  const Expr patches = image.reshape({x.extent(0), image.extent(1), graph::product(spatial)})
                           .transpose({0, 2, 1})
                           .pad(1, 0, 1, 0)
                           .take(1, pixels);
  return multiply_patches(patches, filter, sliding.spatial).cast(x.dtype());
}

Outputs conv(Node& node) {
  const Expr x = node.float_input(0, 3);
  const Filter filter = read_filter(node, x);
  const Sliding sliding = slide(node, x.extents(2, x.rank()), filter.kernel, Fit::kWhole);
  const Expr y =
      graph::constant_shape(filter.weights.shape())
          ? node.wrap(node.builder().conv(x.value(), filter.weights.value(),
                                          {sliding.window, filter.groups}, sliding.spatial))
          : conv_of_free_weights(node, x, filter, sliding);
  return add_bias(y, node.optional_input(2));
}

Outputs deform_conv(Node& node) {
  const Expr input = node.float_input(0, 3);
  const Filter filter = read_filter(node, input);
  const Expr x = with_channels(input, filter.weights.extent(1) * filter.groups).widened();
  const Dims image = x.extents(2, x.rank());
  const int rank = x.rank() - 2;
  const Sliding sliding = slide(node, image, filter.kernel, Fit::kWhole);
  const std::int64_t groups = node.integer("offset_group", 1);
  if (groups < 1 || groups > kMaxWindowAttribute ||
      x.extent(1).constant().value_or(0) % groups != 0) {
    fail(Code::kInvalidArgument, "{} channels cannot be split into {} offset groups",
         x.extent(1).str(), groups);
  }
  const Dim& batch = x.extent(0);
  const Dim channels = floor_div(x.extent(1), groups);
  const Dim taps = graph::product(filter.kernel);
  const Dim windows = graph::product(sliding.spatial);
  // Each offset group is an image of its own. This gives [images, windows, taps, parts].
  const auto for_each_tap = [&](int index, int parts) {
    return node.float_input(index)
        .widened()
        .expect_shape(joined({batch, taps * groups * parts}, sliding.spatial))
        .reshape({batch * groups, taps, parts, windows})
        .transpose({0, 3, 1, 2});
  };

  const Expr offsets = for_each_tap(2, rank);
  std::vector<Taps> axes;
  axes.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Expr regular = tap_positions(node, sliding, axis).transpose({1, 0}).cast(offsets.dtype());
    const Expr moved = offsets.slice(3, axis, 1).squeeze({3}) + regular;
    axes.push_back(linear_taps(clamp(moved, -2, image[axis])));
  }
  Expr patches =
      over_taps(Fn::kAdd, Pixels(x.reshape(joined({batch * groups, channels}, image))).read(axes));
  if (node.optional_input(4)) patches = patches * for_each_tap(4, 1);
  patches = patches.reshape({batch, groups, windows, taps, channels})
                .transpose({0, 2, 3, 1, 4})
                .reshape({batch, windows, taps, x.extent(1)});
  return add_bias(multiply_patches(patches, filter, sliding.spatial).cast(input.dtype()),
                  node.optional_input(3));
}

/// One spatial axis of a transposed convolution. Taps that are equal modulo `period`, a phase,
/// reach the outputs `step * stride + phase * dilation`. So each phase is an ordinary convolution
/// that gives one output for each step.
struct TransposedAxis {
  std::int64_t size;
  std::int64_t stride;
  std::int64_t dilation;
  Dim start;  ///< Of the outputs that are wanted.
  Dim count;

  [[nodiscard]] std::int64_t period() const { return stride / std::gcd(stride, dilation); }
  [[nodiscard]] Dim steps() const { return ceil_div(start + count, stride); }
  /// Whether the phases, followed by zeros up to the stride, are a step's outputs in order.
  [[nodiscard]] bool is_in_order() const { return dilation == 1 || stride == 1 || size == 1; }
};

/// Splits `axis` into [taps, phases], once for the phases that have a tap more and once for the
/// rest. Filling those up with zeros instead would carry an infinity to where it does not reach.
std::vector<Expr> split_phases(Expr weights, int axis, const TransposedAxis& along) {
  const std::int64_t taps = along.size / along.period();
  const std::int64_t longer = along.size % along.period();
  const auto block = [&](std::int64_t start, std::int64_t rows, std::int64_t phases) {
    Dims shape = weights.shape();
    shape[axis] = phases;
    shape.insert(shape.begin() + axis, rows);
    return weights.slice(axis, start, rows * phases).reshape(shape);
  };
  if (longer == 0) return {block(0, taps, along.period())};
  const Expr last = block(along.size - longer, 1, longer);
  if (taps == 0) return {last};
  const Expr whole = block(0, taps, along.period());
  return {concat({whole.slice(axis + 1, 0, longer), last}, axis),
          whole.slice(axis + 1, longer, along.period() - longer)};
}

/// `weights` is [groups, inputs, outputs, (taps, phases)...], of which the channels are a group's.
/// Gives [n, (steps, phases)..., groups, outputs].
Expr convolve_phases(Expr x, Expr weights, const std::vector<TransposedAxis>& axes) {
  const int rank = static_cast<int>(axes.size());
  graph::Conv conv{.groups = *weights.extent(0).constant()};
  Axes phase_axes;
  Axes tap_axes;
  Dims phases;
  Dims taps;
  Dims steps;
  Axes order = {0};
  for (int i = 0; i < rank; ++i) {
    const int axis = 3 + 2 * i;
    weights = weights.reverse(axis);
    tap_axes.push_back(axis);
    phase_axes.push_back(axis + 1);
    taps.push_back(weights.extent(axis));
    phases.push_back(weights.extent(axis + 1));
    steps.push_back(axes[i].steps());
    const std::int64_t dilation = axes[i].dilation * axes[i].period() / axes[i].stride;
    conv.window.push_back({*taps[i].constant(), 1, dilation, (taps[i] - 1) * dilation});
    order = joined(order, {3 + rank + i, 2 + i});
  }
  const Dims channels = joined(joined({weights.extent(0)}, phases), {weights.extent(2)});
  const Expr filters = weights.transpose(joined(joined(joined({0}, phase_axes), {2, 1}), tap_axes))
                           .reshape(joined({graph::product(channels), weights.extent(1)}, taps));
  return Expr(x.builder(), x.builder().conv(x.value(), filters.value(), conv, steps))
      .reshape(joined(joined({x.extent(0)}, channels), steps))
      .transpose(joined(order, {1, 2 + rank}));
}

/// The same for weights whose spatial axes from `next` on are not yet split.
Expr all_phases(Expr x, Expr weights, const std::vector<TransposedAxis>& axes, int next) {
  if (next == std::ssize(axes)) return convolve_phases(x, weights, axes);
  std::vector<Expr> parts = split_phases(weights, 3 + 2 * next, axes[next]);
  for (Expr& part : parts) part = all_phases(x, part, axes, next + 1);
  return concat(parts, 2 + 2 * next);
}

/// Picks the wanted outputs from `axis`, which runs over [steps, phases].
Expr pick_outputs(Node& node, Expr y, int axis, const TransposedAxis& along) {
  if (along.is_in_order()) return y.slice(axis, along.start, along.count);
  const Dim& none = y.extent(axis);
  const std::int64_t phases = std::min(along.size, along.period());
  const Expr targets =
      (node.iota(along.steps()).placed_at(0, 2) * along.stride + node.iota(phases) * along.dilation)
          .flatten();
  const Dim end = along.start + along.count;
  const Expr sources =
      put(targets.like(none).broadcast({end + 1}), {min(targets, end)}, targets.positions(0));
  return y.pad(axis, 0, 1, 0).take(axis, sources.slice(0, along.start, along.count));
}

std::vector<TransposedAxis> read_transposed_axes(Node& node, Expr x, const Dims& kernel) {
  const int rank = x.rank() - 2;
  const Integers strides = window_list(node, "strides", rank, 1);
  const Integers dilations = window_list(node, "dilations", rank, 1);
  const Integers output_padding = window_list(node, "output_padding", rank, 0);
  const Integers pads = explicit_pads(node, rank);
  const std::string_view mode = auto_pad(node);
  const auto* output_shape = node.find<Integers>("output_shape");
  // Some exporters include the batch and channel axes.
  if (output_shape != nullptr && std::ssize(*output_shape) != x.rank()) {
    check_length("output_shape", output_shape->size(), rank);
  }
  std::vector<TransposedAxis> axes;
  axes.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& extent = x.extent(axis + 2);
    const Dim whole = (extent - 1) * strides[axis] + output_padding[axis] +
                      (kernel[axis] - 1) * dilations[axis] + 1;
    Dim start = pads[axis];
    Dim count = whole - pads[axis] - pads[axis + rank];
    if (output_shape != nullptr || mode.starts_with("SAME")) {
      count = output_shape != nullptr ? Dim(*(output_shape->end() - rank + axis))
                                      : extent * strides[axis];
      const Dim excess = max(whole - count, 0);
      start = mode == "SAME_UPPER" ? floor_div(excess, 2) : ceil_div(excess, 2);
    }
    axes.push_back({*kernel[axis].constant(), strides[axis], dilations[axis], start,
                    node.builder().checked_extent(count)});
  }
  return axes;
}

/// Whether each pixel of an image just grows into a block, by weights few enough to stay in cache
/// while they are read again for each row.
bool grows_blocks(Expr x, const Filter& filter, const std::vector<TransposedAxis>& axes) {
  constexpr std::int64_t kMostWeights = 1 << 17;
  const auto grows = [&](int i) {
    const TransposedAxis& axis = axes[i];
    return axis.size == axis.stride && axis.dilation == 1 && axis.start == 0 &&
           axis.count == x.extent(2 + i) * axis.stride;
  };
  return axes.size() == 2 && grows(0) && grows(1) && filter.groups == 1 &&
         always_at_most(filter.weights.size(), kMostWeights);
}

/// Each row of the output is then a matrix product, which lands in its place without a copy.
Expr grow_blocks(Expr x, const Filter& filter, const std::optional<Expr>& bias) {
  const Dims& block = filter.kernel;
  const Dim& inputs = filter.weights.extent(0);
  const Dim& outputs = filter.weights.extent(1);
  const Expr rows = channels_last(with_channels(x, inputs))
                        .reshape({x.extent(0), x.extent(2), 1, x.extent(3), inputs});
  Expr y = matmul(
      rows, filter.weights.transpose({2, 0, 3, 1}).reshape({block[0], inputs, block[1] * outputs}));
  if (bias) y = y + concat(std::vector(block[1].offset(), bias->expect_shape({outputs})), 0);
  return channels_first(
      y.reshape({x.extent(0), x.extent(2) * block[0], x.extent(3) * block[1], outputs}));
}

Outputs conv_transpose(Node& node) {
  const Expr x = node.float_input(0, 3);
  const Filter filter = read_filter(node, x);
  for (const Dim& extent : filter.weights.shape()) fixed_extent(extent, "an extent of the weights");
  const std::vector<TransposedAxis> axes = read_transposed_axes(node, x, filter.kernel);
  if (grows_blocks(x, filter, axes)) return grow_blocks(x, filter, node.optional_input(2));
  const Dim& outputs = filter.weights.extent(1);
  const Expr weights =
      filter.weights.reshape(joined({filter.groups, filter.group_size, outputs}, filter.kernel));

  // The channels stay last, which is how the convolutions before and after this one have them.
  Expr y = all_phases(x, weights, axes, 0);
  Dims merged = {x.extent(0)};
  for (int i = 0; i < std::ssize(axes); ++i) {
    const int phases = 2 + 2 * i;
    if (axes[i].is_in_order()) y = y.pad(phases, 0, axes[i].stride - y.extent(phases), 0);
    merged.push_back(y.extent(phases - 1) * y.extent(phases));
  }
  y = y.reshape(joined(merged, {outputs * filter.groups}));
  for (int i = 0; i < std::ssize(axes); ++i) y = pick_outputs(node, y, i + 1, axes[i]);
  return add_bias(channels_first(y), node.optional_input(2));
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Conv", conv, "Weights whose shape is free take a slower path."},
    {"ConvTranspose", conv_transpose,
     "The weights' shape must be fixed, with at most 6 spatial axes."},
    {"DeformConv", deform_conv},
});

}  // namespace

Operators convolution_operators() { return kOperators; }

}  // namespace ingot::onnx
