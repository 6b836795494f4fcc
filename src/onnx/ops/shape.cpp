// Operators that read a tensor's shape, or change it and leave the elements in their order.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// The first input, whatever its elements mean.
Expr measured(Node& node) {
  graph::Value* const tensor = node.datum(0).value;
  return tensor != nullptr ? node.wrap(tensor) : node.input(0);
}

Outputs shape(Node& node) {
  const Expr x = measured(node);
  const auto bound = [&](std::string_view name, int fallback) {
    const std::int64_t axis = node.integer(name, fallback);
    return static_cast<int>(
        std::clamp<std::int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound("start", 0);
  return node.wrap(node.builder().dims(x.extents(start, std::max(start, bound("end", x.rank())))));
}

Outputs size(Node& node) { return node.wrap(node.builder().dim(measured(node).size())); }

/// Resolves 0 and -1 in a shape that is known, at least in terms of the free dimensions.
Dims resolve_known(Expr x, Dims shape, bool zero_copies) {
  graph::Builder& builder = x.builder();
  std::optional<int> inferred;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Dim& extent = shape[axis];
    if (extent == -1) {
      if (inferred) fail(Code::kInvalidArgument, "the new shape has more than one -1");
      inferred = axis;
      extent = 1;
    } else if (extent == 0 && zero_copies) {
      if (axis >= x.rank()) {
        fail(Code::kInvalidArgument, "the new shape copies axis {} of an input of shape {}", axis,
             graph::to_string(x.shape()));
      }
      extent = x.extent(axis);
    } else {
      extent = builder.checked_extent(extent);
      // Choosing between two extents at run time would hide what they are from every later pass.
      // Where one is a multiple of the other, a 0 copies a 0.
      if (zero_copies && axis < x.rank() && !exact_div(x.extent(axis), extent)) {
        builder.require({graph::at_most(1, extent), graph::equal(x.extent(axis), 0)},
                        "axis %d of the new shape came out as 0, but is %d in the input",
                        {axis, x.extent(axis)});
      }
    }
  }
  if (inferred) {
    const Dim rest = product(shape);
    if (rest == 0) fail(Code::kInvalidArgument, "the new shape has both a -1 and an empty axis");
    shape[*inferred] = exact_div(x.size(), rest).value_or(floor_div(x.size(), max(rest, 1)));
  }
  return shape;
}

/// The same, in generated code.
Dims resolve_at_run_time(Expr x, Expr shape, bool zero_copies) {
  graph::Builder& builder = x.builder();
  if (zero_copies) {
    Dims copied = x.shape();
    copied.resize(*shape.size().constant(), 0);
    shape = select(equal(shape, 0), Expr(builder, builder.dims(copied)), shape);
  }
  const Expr inferred = equal(shape, -1);
  const Expr rest = select(inferred, 1, shape).reduce(Fn::kMul, {0});
  Dims extents = builder.read_dims(select(inferred, x.size() / max(rest, 1), shape).value());
  for (Dim& extent : extents) extent = builder.checked_extent(extent);
  return extents;
}

Outputs reshape(Node& node) {
  const Expr x = node.moved_input(0);
  const bool zero_copies = !node.flag("allowzero");
  const Dims given = node.dims_input(1);
  const Expr shape = node.input(1).flatten().cast(DType::kInt64);
  if (graph::constant_shape(given) || graph::known_dims(shape.value())) {
    return x.reshape(resolve_known(x, given, zero_copies));
  }
  Dims extents = resolve_at_run_time(x, shape, zero_copies);
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    if (always_at_most(1, given[axis])) extents[axis] = given[axis];
  }
  return x.reshape(extents);
}

Outputs flatten(Node& node) {
  const Expr x = node.moved_input(0);
  const int axis = node.integer("axis", 1) == x.rank() ? x.rank() : node.axis(x.rank(), 1);
  return x.reshape({product(x.extents(0, axis)), product(x.extents(axis, x.rank()))});
}

Outputs squeeze(Node& node) {
  const Expr x = node.moved_input(0);
  const std::optional<Integers> given = node.list("axes", 1, 13);
  if (given && !given->empty()) return x.squeeze(checked_axes(*given, x.rank()));
  Axes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& extent = x.extent(axis);
    if (extent == 1) {
      axes.push_back(axis);
    } else {
      node.builder().require({graph::at_most(2, extent), graph::equal(extent, 0)},
                             "the free axis %d has size 1, and squeezing it would change the rank "
                             "at run time. Name the axes to squeeze, or fix that dimension",
                             {axis});
    }
  }
  return x.squeeze(axes);
}

Outputs unsqueeze(Node& node) {
  const Expr x = node.moved_input(0);
  const std::optional<Integers> given = node.list("axes", 1, 13);
  if (!given) fail(Code::kInvalidArgument, "'axes' is missing");
  Axes axes = checked_axes(*given, x.rank() + static_cast<int>(given->size()));
  std::ranges::sort(axes);
  Dims shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return x.reshape(shape);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Flatten", flatten},
    {"Reshape", reshape,
     "Without `allowzero`, the call fails if an extent that is computed from free dimensions comes "
     "out as 0 and would copy another."},
    {"Shape", shape},
    {"Size", size},
    {"Squeeze", squeeze,
     "Without axes, the call fails if a free axis has size 1, which would change the rank."},
    {"Unsqueeze", unsqueeze},
});

}  // namespace

Operators shape_operators() { return kOperators; }

}  // namespace ingot::onnx
