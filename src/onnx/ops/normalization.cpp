// Normalisations, and the softmax family.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/arg_extremum.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

double epsilon(Node& node) { return node.real("epsilon", 1e-5F); }

/// `x` with the axes from `first` on merged into one.
Expr merge_trailing(Expr x, int first) {
  return x.reshape(joined(x.extents(0, first), {product(x.extents(first, x.rank()))}));
}

/// Normalises over the axes from `first` on.
Expr normalize(Expr x, int first, graph::Normalize how) {
  const Expr rows = merge_trailing(x, first);
  return Expr(x.builder(), x.builder().normalize(rows.value(), how)).reshape(x.shape());
}

/// An input with one element for each position on axis 1 of `x`, ready to be combined with it.
Expr per_channel(Node& node, int index, Expr x) {
  return node.float_input(index).expect_shape({x.extent(1)}).cast(x.dtype()).placed_at(1, x.rank());
}

/// `x` in the precision that "stash_type" asks for, or in a finer one.
Expr stashed(Node& node, Expr x) {
  return node.dtype("stash_type") == DType::kFloat64 ? x.cast(DType::kFloat64) : x.widened();
}

Outputs batch_normalization(Node& node) {
  const Expr input = node.float_input(0, 1);
  const Expr x = input.rank() == 1 ? input.widened().placed_at(0, 2) : input.widened();
  const bool spatial = node.flag("spatial", true);
  const auto parameter = [&](int index) {
    if (spatial) return per_channel(node, index, x);
    return node.float_input(index).expect_shape(x.extents(1, x.rank())).cast(x.dtype());
  };
  const auto like_input = [&](Expr y, int index) {
    return y.reshape(node.input(index).shape()).cast(node.input(index).dtype());
  };
  const double momentum = node.real("momentum", 0.9F);
  // Before opset 14, asking for the statistics is what selects training.
  if (!node.flag("training_mode") && (node.opset() >= 14 || node.output_count() == 1)) {
    const Expr factor = parameter(1) / sqrt(parameter(4) + epsilon(node));
    return like_input(x * factor + (parameter(2) - parameter(3) * factor), 0);
  }

  const Axes axes = spatial ? joined({0}, axis_range(2, x.rank())) : Axes{0};
  const Expr mean = x.mean(axes);
  const Expr deviation = x - mean;
  const Expr variance = (deviation * deviation).mean(axes);
  const Expr y = deviation * (parameter(1) / sqrt(variance + epsilon(node))) + parameter(2);
  // An empty batch has no statistics, and must not leave NaN in the running ones.
  const Expr is_empty = equal(node.scalar(DType::kInt64, 0), x.size());
  const auto running = [&](int index, Expr current) {
    const Expr before = parameter(index);
    return like_input(select(is_empty, before, before * momentum + current * (1 - momentum)),
                      index);
  };
  return {like_input(y, 0), running(3, mean), running(4, variance), like_input(mean, 3),
          like_input(variance, 4)};
}

Outputs instance_normalization(Node& node) {
  const Expr x = node.float_input(0, 2);
  const Expr y = normalize(x.widened(), 2, {epsilon(node)});
  return (y * per_channel(node, 1, y) + per_channel(node, 2, y)).cast(x.dtype());
}

Outputs group_normalization(Node& node) {
  const Expr x = node.float_input(0, 2);
  const auto groups = node.required<std::int64_t>("num_groups");
  if (groups < 1) fail(Code::kInvalidArgument, "'num_groups' must be positive, but is {}", groups);
  const Dim group_size = floor_div(x.extent(1), groups);
  node.builder().require({graph::equal(group_size * groups, x.extent(1))},
                         "%d channels cannot be split into %d groups", {x.extent(1), groups});
  const Dims grouped = {x.extent(0), groups, group_size * product(x.extents(2, x.rank()))};
  Expr y = normalize(stashed(node, x).reshape(grouped), 2, {epsilon(node)});
  // Before opset 21, the scale and the bias have an element for each group.
  if (node.opset() >= 21) y = y.reshape(x.shape());
  y = y * per_channel(node, 1, y) + per_channel(node, 2, y);
  return y.reshape(x.shape()).cast(x.dtype());
}

Outputs layer_normalization(Node& node) {
  const Expr input = node.float_input(0);
  const Expr x = stashed(node, input);
  const int axis = node.axis(x.rank(), -1);
  const auto parameter = [&](int index) {
    return node.float_input(index).cast(x.dtype()).broadcast(x.shape());
  };
  Expr y = normalize(x, axis, {epsilon(node)}) * parameter(1);
  if (node.optional_input(2)) y = y + parameter(2);
  // ONNX Runtime writes this operator into older opsets too, with a scale of any float type.
  y = y.cast(node.opset() < 17 ? node.input(1).dtype() : input.dtype());
  if (!node.needs_output(1) && !node.needs_output(2)) return y;

  const DType stash = node.dtype("stash_type").value_or(DType::kFloat32);
  const Axes axes = axis_range(axis, x.rank());
  const Expr mean = x.mean(axes);
  const Expr deviation = x - mean;
  const Expr variance = (deviation * deviation).mean(axes);
  return {y, mean.cast(stash), (1 / sqrt(variance + epsilon(node))).cast(stash)};
}

Outputs rms_normalization(Node& node) {
  const Expr x = stashed(node, node.float_input(0));
  const Expr scale = node.float_input(1);
  const Expr y = normalize(x, node.axis(x.rank(), -1), {.epsilon = epsilon(node), .center = false});
  return (y * scale.cast(y.dtype()).broadcast(y.shape())).cast(scale.dtype());
}

/// ONNX Runtime's name for RMS normalisation, which also gives the factor that it applied.
Outputs simplified_layer_normalization(Node& node) {
  Outputs outputs = rms_normalization(node);
  if (!node.needs_output(1)) return outputs;
  const Expr x = stashed(node, node.input(0));
  const Expr squares = (x * x).mean(axis_range(node.axis(x.rank(), -1), x.rank()));
  const DType stash = node.dtype("stash_type").value_or(DType::kFloat32);
  outputs.data.emplace_back((1 / sqrt(squares + epsilon(node))).cast(stash));
  return outputs;
}

Outputs mean_variance_normalization(Node& node) {
  const Expr input = node.float_input(0);
  const Expr x = input.widened();
  const auto* given = node.find<Integers>("axes");
  Axes axes = checked_axes(given != nullptr ? *given : Integers{0, 2, 3}, x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  std::ranges::sort(axes);
  const Expr deviation = x - x.mean(axes);
  const Expr spread = sqrt((deviation * deviation).mean(axes)) + node.real("epsilon", 1e-9F);
  return (deviation / spread).cast(input.dtype());
}

Outputs lp_normalization(Node& node) {
  const Expr input = node.float_input(0);
  const Expr x = input.widened();
  const Axes axes = {node.axis(x.rank(), -1)};
  const std::int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail(Code::kInvalidArgument, "'p' must be 1 or 2, but is {}", p);
  const Expr norm = p == 1 ? abs(x).sum(axes) : sqrt((x * x).sum(axes));
  return select(equal(norm, 0), 0, x / norm).cast(input.dtype());
}

Outputs local_response_normalization(Node& node) {
  const Expr input = node.float_input(0, 2);
  const Expr x = input.widened();
  const auto size = node.required<std::int64_t>("size");
  if (size < 1 || size > kMaxWindowAttribute) {
    fail(Code::kInvalidArgument, "'size' is {}, but must be from 1 to {}", size,
         kMaxWindowAttribute);
  }
  // The channels become a spatial axis, for a window to slide along.
  const Dims spatial = {x.extent(1), product(x.extents(2, x.rank()))};
  const Expr squares = (x * x).reshape(joined({x.extent(0), 1}, spatial));
  const graph::Pool pool{Fn::kAdd, {{.size = size, .pad_before = (size - 1) / 2}, {}}};
  const Expr sums = node.wrap(node.builder().pool(squares.value(), pool, spatial));
  const Expr base = sums * (node.real("alpha", 1e-4F) / size) + node.real("bias", 1);
  return (x / pow(base.reshape(x.shape()), node.real("beta", 0.75F))).cast(input.dtype());
}

/// Before opset 13, these operators work on all the axes from "axis" on together.
template <Expr (*function)(Expr, int)>
Outputs along_axis(Node& node) {
  const Expr x = node.float_input(0);
  if (node.opset() >= 13) return function(x, node.axis(x.rank(), -1));
  const int axis = node.axis(x.rank(), 1);
  return function(merge_trailing(x, axis), axis).reshape(x.shape());
}

template <bool logarithm>
Expr softmax(Expr x, int axis) {
  return {x.builder(), x.builder().softmax(x.value(), {axis, logarithm})};
}

Expr hardmax(Expr x, int axis) {
  return equal(x.positions(axis), arg_extremum(x, Fn::kMax, axis, false)).cast(x.dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BatchNormalization", batch_normalization},
    {"GroupNormalization", group_normalization},
    {"Hardmax", along_axis<hardmax>},
    {"InstanceNormalization", instance_normalization},
    {"LRN", local_response_normalization},
    {"LayerNormalization", layer_normalization},
    {"LogSoftmax", along_axis<softmax<true>>},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"RMSNormalization", rms_normalization},
    {"SimplifiedLayerNormalization", simplified_layer_normalization,
     "It is not standard: ONNX Runtime's optimiser writes it into the default domain."},
    {"Softmax", along_axis<softmax<false>>},
});

}  // namespace

Operators normalization_operators() { return kOperators; }

}  // namespace ingot::onnx
