// Operators that rearrange, repeat, cut or join elements at positions that no data decides.
#include <algorithm>
#include <array>
#include <limits>

#include "core/fail.h"
#include "onnx/ops/alike.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs transpose(Node& node) {
  const Expr x = node.moved_input(0);
  const auto* given = node.find<Integers>("perm");
  if (given != nullptr) {
    check_length("perm", given->size(), x.rank());
    return x.transpose(checked_axes(*given, x.rank()));
  }
  Axes reversed = axis_range(0, x.rank());
  std::ranges::reverse(reversed);
  return x.transpose(reversed);
}

Outputs expand(Node& node) {
  const Expr x = node.moved_input(0);
  return x.broadcast(node.builder().broadcast_shapes(x.shape(), node.extents_input(1)));
}

Outputs tile(Node& node) {
  const Expr x = node.moved_input(0);
  const Dims repeats = node.extents_input(1);
  check_length("repeats", repeats.size(), x.rank());
  graph::View view;
  Dims split;
  Dims merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) split.push_back(repeats[axis]);
    view.axes.push_back({.follows = static_cast<int>(split.size())});
    split.push_back(x.extent(axis));
    merged.push_back(repeats[axis] * x.extent(axis));
  }
  return node.wrap(node.builder().view(x.value(), view, split)).reshape(merged);
}

Outputs concatenate(Node& node) {
  const Alike parts = alike_inputs(node, axis_range(0, std::max(node.input_count(), 1)));
  const int axis = checked_axis(node.required<std::int64_t>("axis"), parts.tensors[0].rank());
  return parts.with_meaning(concat(parts.tensors, axis));
}

/// Integers that were the attribute `name` until they became an input in the opset `since`.
std::optional<Dims> sizes(Node& node, std::string_view name, int index, std::int64_t since) {
  if (node.opset() >= since) {
    return node.optional_input(index) ? std::optional(node.dims_input(index)) : std::nullopt;
  }
  const auto* list = node.find<Integers>(name);
  return list != nullptr ? std::optional(Dims(list->begin(), list->end())) : std::nullopt;
}

Dims required_sizes(Node& node, std::string_view name, int index, std::int64_t since) {
  const std::optional<Dims> given = sizes(node, name, index, since);
  if (!given) fail(Code::kInvalidArgument, "'{}' is missing", name);
  return *given;
}

Dims even_parts(Node& node, const Dim& extent) {
  const int count = node.output_count();
  Dims parts(count, ceil_div(extent, count));
  if (node.opset() < 18) return parts;
  if (node.integer("num_outputs", count) != count) {
    fail(Code::kInvalidArgument, "'num_outputs' must be the number of outputs, {}", count);
  }
  parts.back() = extent - parts.front() * (count - 1);
  return parts;
}

Outputs split(Node& node) {
  const Expr x = node.moved_input(0);
  const int axis = node.axis(x.rank(), 0);
  const std::optional<Dims> given = sizes(node, "split", 1, 13);
  Dims parts = given && !given->empty() ? *given : even_parts(node, x.extent(axis));
  check_length("split", parts.size(), node.output_count());
  Dim total = 0;
  for (Dim& part : parts) {
    total = total + part;
    part = node.builder().checked_extent(part);
  }
  node.builder().require({graph::equal(total, x.extent(axis))},
                         "the parts add up to %d, but axis %d has size %d",
                         {total, axis, x.extent(axis)});
  Values outputs;
  Dim start = 0;
  for (const Dim& part : parts) {
    outputs.push_back(x.slice(axis, start, part).value());
    start = start + part;
  }
  return outputs;
}

/// 1 where `value` is negative, and 0 elsewhere.
Dim is_negative(const Dim& value) { return min(max(-value, 0), 1); }

/// An index that counts from the end if it is negative, clamped to [low, high].
Dim clamped_index(const Dim& index, const Dim& extent, const Dim& low, const Dim& high) {
  // Exporters write "to the end" as the limits of int64.
  if (const auto value = index.constant()) {
    if (*value >= INGOT_MAX_EXTENT) return high;
    if (*value < -INGOT_MAX_EXTENT) return min(low, high);
    if (*value < 0) return min(max(index + extent, low), high);
  }
  return min(max(index + is_negative(index) * extent, low), high);
}

struct Run {
  Dim start;
  Dim count;
};

Run forwards(const Dim& extent, const Dim& start, const Dim& end, const Dim& stride) {
  const Dim first = clamped_index(start, extent, 0, extent);
  return {first, ceil_div(max(clamped_index(end, extent, 0, extent) - first, 0), stride)};
}

Run backwards(const Dim& extent, const Dim& start, const Dim& end, const Dim& stride) {
  const Dim first = clamped_index(start, extent, 0, extent - 1);
  return {first, ceil_div(max(first - clamped_index(end, extent, -1, extent - 1), 0), stride)};
}

Expr slice_axis(Expr x, int axis, const Dim& start, Dim end, Dim step) {
  if (const auto value = step.constant()) {
    step = std::clamp<std::int64_t>(*value, -INGOT_MAX_EXTENT, INGOT_MAX_EXTENT);
  }
  x.builder().require({graph::at_most(1, step), graph::at_most(step, -1)}, "a step must not be 0");
  const Dim& extent = x.extent(axis);
  // tf2onnx's "to the end". Taken literally it would give the axis a new extent.
  if (end == std::numeric_limits<std::int32_t>::max() && !extent.constant()) {
    x.builder().require({graph::at_most(extent, end)},
                        "axis %d has size %d, too large for an end of 32 bits", {axis, extent});
    end = INGOT_MAX_EXTENT;
  }
  const Run ahead = forwards(extent, start, end, max(step, 1));
  const Run behind = backwards(extent, start, end, max(-step, 1));
  const Dim backward = is_negative(step);
  const auto pick = [&](const Dim& a, const Dim& b) { return (1 - backward) * a + backward * b; };
  const Dim count = x.builder().checked_extent(pick(ahead.count, behind.count));
  return x.slice(axis, pick(ahead.start, behind.start), count, always_at_most(count, 1) ? 1 : step);
}

Outputs slice(Node& node) {
  Expr x = node.moved_input(0);
  const Dims starts = required_sizes(node, "starts", 1, 10);
  const Dims ends = required_sizes(node, "ends", 2, 10);
  const Axes leading = axis_range(0, static_cast<int>(starts.size()));
  const Axes axes = checked_axes(
      node.list("axes", 3, 10).value_or(Integers(leading.begin(), leading.end())), x.rank());
  const Dims steps = node.optional_input(4) ? node.dims_input(4) : Dims(starts.size(), 1);
  check_length("ends", ends.size(), starts.size());
  check_length("axes", axes.size(), starts.size());
  check_length("steps", steps.size(), starts.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    x = slice_axis(x, axes[i], starts[i], ends[i], steps[i]);
  }
  return x;
}

/// Pads with elements of `x` itself.
Expr pad_from_within(Expr x, int axis, const Dim& before, const Dim& after, std::string_view mode) {
  if (before == 0 && after == 0) return x;
  graph::Builder& builder = x.builder();
  const Dim& extent = x.extent(axis);
  builder.require({graph::at_most(1, extent), graph::equal(before + after, 0)},
                  "axis %d is empty, so there is nothing to pad it with", {axis});
  const Expr position = Expr(builder, builder.iota(before + extent + after)) - before;
  if (mode == "edge") return x.take(axis, clamp(position, 0, extent - 1));
  if (mode == "wrap") return x.take(axis, position % max(extent, 1));
  const Dim period = max(2 * (extent - 1), 1);
  const Expr phase = abs(position) % period;
  return x.take(axis, min(phase, period - phase));
}

Outputs pad(Node& node) {
  const bool has_fill = !node.datum(2).is_absent();
  const Alike operands = alike_inputs(node, has_fill ? Axes{0, 2} : Axes{0}, !has_fill);
  Expr x = operands.tensors[0];
  const Dims pads = required_sizes(node, "pads", 1, 11);
  const Axes axes = node.optional_input(3) ? checked_axes(node.constant_input(3), x.rank())
                                           : axis_range(0, x.rank());
  check_length("pads", pads.size(), 2 * axes.size());
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Expr fill = has_fill ? operands.tensors[1].scalar()
                             : x.like(node.opset() < 11 ? node.real("value", 0) : 0);

  for (std::size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Dim& before = pads[i];
    const Dim& after = pads[i + axes.size()];
    // Negative pads crop: after a constant is added, but before elements are copied.
    if (mode == "constant") x = x.pad(axis, max(before, 0), max(after, 0), fill);
    const Dim kept = node.builder().checked_extent(x.extent(axis) + min(before, 0) + min(after, 0));
    x = x.slice(axis, max(-before, 0), kept);
    if (mode != "constant") x = pad_from_within(x, axis, max(before, 0), max(after, 0), mode);
  }
  return operands.with_meaning(x);
}

Dim block_size(Node& node) {
  const auto size = node.required<std::int64_t>("blocksize");
  if (size < 1) fail(Code::kInvalidArgument, "'blocksize' must be positive, but is {}", size);
  return size;
}

Dim divided(Expr x, int axis, const Dim& divisor) {
  Dim quotient = floor_div(x.extent(axis), divisor);
  x.builder().require({graph::equal(quotient * divisor, x.extent(axis))},
                      "axis %d has size %d, which is no multiple of %d",
                      {axis, x.extent(axis), divisor});
  return quotient;
}

bool blocks_lead(Node& node) { return node.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Expr images(Node& node) {
  const Expr x = node.moved_input(0);
  if (x.rank() != 4) fail(Code::kInvalidArgument, "input 0 must have 4 axes, but has {}", x.rank());
  return x;
}

Outputs depth_to_space(Node& node) {
  const Expr x = images(node);
  const Dim block = block_size(node);
  const Dim& n = x.extent(0);
  const Dim c = divided(x, 1, block * block);
  const Dim& h = x.extent(2);
  const Dim& w = x.extent(3);
  const Expr blocks = blocks_lead(node)
                          ? x.reshape({n, block, block, c, h, w}).transpose({0, 3, 4, 1, 5, 2})
                          : x.reshape({n, c, block, block, h, w}).transpose({0, 1, 4, 2, 5, 3});
  return blocks.reshape({n, c, h * block, w * block});
}

Outputs space_to_depth(Node& node) {
  const Expr x = images(node);
  const Dim block = block_size(node);
  const Dim& n = x.extent(0);
  const Dim& c = x.extent(1);
  const Dim h = divided(x, 2, block);
  const Dim w = divided(x, 3, block);
  return x.reshape({n, c, h, block, w, block})
      .transpose(blocks_lead(node) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4})
      .reshape({n, c * block * block, h, w});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Concat", concatenate},
    {"DepthToSpace", depth_to_space},
    {"Expand", expand},
    {"Pad", pad},
    {"Slice", slice,
     "An end of 2147483647 means the end of a free axis, which must not be longer."},
    {"SpaceToDepth", space_to_depth},
    {"Split", split},
    {"Tile", tile},
    {"Transpose", transpose},
});

}  // namespace

Operators movement_operators() { return kOperators; }

}  // namespace ingot::onnx
