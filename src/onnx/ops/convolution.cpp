// Convolutions over one to three spatial axes.
#include <array>

#include "core/fail.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

struct Filter {
  Expr weights;
  Shape shape;
  Integers kernel;
  std::int64_t groups;
};

/// In both operators, the groups divide the weights' first axis.
Filter read_filter(Node& node, Expr x) {
  if (x.rank() > 5) fail(Code::kUnsupported, "more than 3 spatial axes are not supported");
  const Expr weights = node.ranked_input(1, x.rank(), x.rank());
  Shape shape;
  for (const Dim& extent : weights.shape()) {
    shape.push_back(fixed_extent(extent, "an extent of the weights"));
  }
  const Integers kernel(shape.begin() + 2, shape.end());
  const auto* declared = node.find<Integers>("kernel_shape");
  if (declared != nullptr && *declared != kernel) {
    fail(Code::kInvalidArgument, "'kernel_shape' is [{}], but the weights' shape is [{}]",
         fmt::join(*declared, ", "), fmt::join(shape, ", "));
  }
  const std::int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > kMaxWindowAttribute || shape[0] % groups != 0 || weights.size() == 0) {
    fail(Code::kInvalidArgument, "weights of shape [{}] cannot be split into {} groups",
         fmt::join(shape, ", "), groups);
  }
  return {weights, shape, kernel, groups};
}

Expr add_bias(Node& node, Expr y) {
  const std::optional<Expr> bias = node.optional_input(2);
  return bias ? y + bias->expect_shape({y.extent(1)}).placed_at(1, y.rank()) : y;
}

Outputs conv(Node& node) {
  const Expr x = node.float_input(0, 3);
  const Filter filter = read_filter(node, x);
  const Sliding sliding = slide(node, x, filter.kernel, false);
  return add_bias(node,
                  node.wrap(node.builder().conv(x.value(), filter.weights.value(),
                                                {sliding.window, filter.groups}, sliding.spatial)));
}

/// Puts `dilation - 1` zeros between the elements along `axis`, and more after them up to `length`.
Expr spread(Expr weights, int axis, std::int64_t dilation, const Dim& length) {
  Dims shape = weights.shape();
  const Dim span = (shape[axis] - 1) * dilation + 1;
  Dims split = shape;
  split.insert(split.begin() + axis + 1, 1);
  shape[axis] = shape[axis] * dilation;
  return weights.reshape(split)
      .pad(axis + 1, 0, dilation - 1, 0)
      .reshape(shape)
      .slice(axis, 0, span)
      .pad(axis, 0, length - span, 0);
}

/// Output positions that are equal modulo the strides, a phase, all use the same taps. This gives
/// the weights of an ordinary convolution that computes each phase as a channel of its own.
Expr phase_weights(const Filter& filter, const Integers& strides, const Integers& dilations) {
  const int rank = static_cast<int>(strides.size());
  const Dim group_inputs = filter.shape[0] / filter.groups;
  Expr weights = filter.weights;
  Dims split = {filter.groups, group_inputs, filter.shape[1]};
  Dims merged = {Dim(filter.shape[1]) * filter.groups, group_inputs};
  Axes outputs = {0, 2};
  Axes inputs = {1};
  for (int axis = 0; axis < rank; ++axis) {
    const Dim taps = ceil_div(Dim(filter.kernel[axis] - 1) * dilations[axis] + 1, strides[axis]);
    weights = spread(weights, axis + 2, dilations[axis], taps * strides[axis]);
    split = joined(split, {taps, strides[axis]});
    merged[0] = merged[0] * strides[axis];
    merged.push_back(taps);
    inputs.push_back(3 + 2 * axis);
    outputs.push_back(4 + 2 * axis);
  }
  weights = weights.reshape(split);
  for (int axis = 0; axis < rank; ++axis) weights = weights.reverse(3 + 2 * axis);
  return weights.transpose(joined(outputs, inputs)).reshape(merged);
}

/// Turns [n, channels * phases, spatial...] into [n, channels, spatial * strides...].
Expr interleave_phases(Expr y, const Dim& channels, const Integers& strides) {
  const int rank = y.rank() - 2;
  Dims merged = {y.extent(0), channels};
  const Dims split =
      joined(joined(merged, Dims(strides.begin(), strides.end())), y.extents(2, y.rank()));
  Axes order = {0, 1};
  for (int axis = 0; axis < rank; ++axis) {
    order = joined(order, {2 + rank + axis, 2 + axis});
    merged.push_back(y.extent(axis + 2) * strides[axis]);
  }
  return y.reshape(split).transpose(order).reshape(merged);
}

Outputs conv_transpose(Node& node) {
  const Expr x = node.float_input(0, 3);
  const Filter filter = read_filter(node, x);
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

  const Expr weights = phase_weights(filter, strides, dilations);
  graph::Conv phases{.groups = filter.groups};
  Dims starts;
  Dims counts;
  Dims spatial;
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& extent = x.extent(axis + 2);
    const Dim whole = (extent - 1) * strides[axis] + output_padding[axis] +
                      Dim(filter.kernel[axis] - 1) * dilations[axis] + 1;
    Dim start = pads[axis];
    Dim count = whole - pads[axis] - pads[axis + rank];
    if (output_shape != nullptr || mode.starts_with("SAME")) {
      count = output_shape != nullptr ? Dim(*(output_shape->end() - rank + axis))
                                      : extent * strides[axis];
      const Dim excess = max(whole - count, 0);
      start = mode == "SAME_UPPER" ? floor_div(excess, 2) : ceil_div(excess, 2);
    }
    starts.push_back(start);
    counts.push_back(node.builder().checked_extent(count));
    spatial.push_back(ceil_div(start + counts.back(), strides[axis]));
    const std::int64_t taps = *weights.extent(axis + 2).constant();
    phases.window.push_back({.size = taps, .pad_before = taps - 1});
  }
  Expr y = node.wrap(node.builder().conv(x.value(), weights.value(), phases, spatial));
  y = interleave_phases(y, Dim(filter.shape[1]) * filter.groups, strides);
  for (int axis = 0; axis < rank; ++axis) y = y.slice(axis + 2, starts[axis], counts[axis]);
  return add_bias(node, y);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
});

}  // namespace

Operators convolution_operators() { return kOperators; }

}  // namespace ingot::onnx
