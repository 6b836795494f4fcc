// The primitives that compute each element on its own, or only move it.
#include <algorithm>

#include "graph/rewrite.h"
#include "passes/lowering.h"

namespace ingot::passes {

using namespace graph;

namespace {

// Bounds the time that one body takes to compile, and how often a chain of views can double it.
constexpr std::size_t kMaxTerms = 96;

Body position(Access access, DType dtype) {
  Body body{{{.kind = Term::Kind::kPosition,
              .dtype = DType::kInt64,
              .operand = {nullptr, std::move(access)}}}};
  if (dtype == DType::kInt64) return body;
  return Body::combine({.kind = Term::Kind::kApply, .dtype = dtype, .fn = Fn::kCast}, {body});
}

// Without the sources of the node itself, which form_kernels adds.
Lazy combined(Term term, std::span<const Lazy> arguments, const Lowering& at) {
  Lazy result{at.type().shape};
  std::vector<Body> bodies;
  for (const Lazy& argument : arguments) {
    const Lazy inlined =
        argument.body.terms.size() > kMaxTerms ? at.out.in_memory(argument) : argument;
    bodies.push_back(inlined.body);
    merge_sources(result.sources, inlined.sources);
  }
  result.body = Body::combine(std::move(term), bodies);
  return result;
}

std::vector<Lookup> lookups_of(const std::vector<int>& axes, const Dims& shape,
                               const Access& access) {
  std::vector<Lookup> lookups;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis] == kIndexed) lookups.push_back({shape[axis], access.strides[axis]});
  }
  return lookups;
}

bool repeats_elements(const View& view, const Dims& shape) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto follower = std::ranges::find(view.axes, axis, &View::Axis::follows);
    if (shape[axis] != 1 && follower == view.axes.end()) return true;
  }
  return false;
}

}  // namespace

Lazy lower_op(const DimValues& op, const Lowering& at) {
  const Type& type = at.type();
  if (op.values.size() == 1) {
    return {type.shape, position({op.values[0], Dims(type.shape.size())}, type.dtype)};
  }
  std::vector<Stage> stages;
  for (const Dim& value : op.values) {
    stages.push_back({{}, {}, position({value, {}}, type.dtype), {std::ssize(stages), {}}});
  }
  return Lazy::stored(at.out.kernel(type, std::move(stages), {}));
}

Lazy lower_op(const Iota& /*op*/, const Lowering& at) {
  return {at.type().shape, position({0, {1}}, DType::kInt64)};
}

Lazy lower_op(const Elementwise& op, const Lowering& at) {
  const DType dtype = at.type().dtype;
  const bool can_fail = (op.fn == Fn::kDiv || op.fn == Fn::kRem) && is_integer(dtype);
  return combined({.kind = Term::Kind::kApply,
                   .dtype = dtype,
                   .fn = op.fn,
                   .source = can_fail ? at.node.source() : ""},
                  at.inputs, at);
}

Lazy lower_op(const Reshape& /*op*/, const Lowering& at) {
  return at.out.reshape(at.inputs[0], at.type().shape);
}

Lazy lower_op(const View& op, const Lowering& at) {
  const Lazy& x = at.inputs[0];
  const bool recomputes = !x.is_free() && repeats_elements(op, at.type().shape);
  return (recomputes ? at.out.in_memory(x) : x).viewed(op, at.type().shape);
}

Lazy lower_op(const Gather& op, const Lowering& at) {
  const Lazy data = at.out.in_memory(at.inputs[0]);
  const Operand& source = *data.body.as_operand();
  const Access access = source.access.viewed(followed_axes(op.axes), at.type().shape.size());
  return combined({.kind = Term::Kind::kLoad,
                   .dtype = at.type().dtype,
                   .operand = {source.buffer, access},
                   .lookups = lookups_of(op.axes, data.shape, source.access),
                   .source = at.node.source()},
                  std::span(at.inputs).subspan(1), at);
}

Lazy lower_op(const Concat& op, const Lowering& at) {
  const Dims& shape = at.type().shape;
  // The largest part decides the layout, so that padding an image keeps it.
  const std::vector<int> order = std::ranges::max_element(at.inputs, {}, [&](const Lazy& part) {
                                   return part.shape[op.axis].estimate();
                                 })->best_order();
  Access store = Access::dense(shape, order);
  std::vector<Stage> stages;
  for (const Lazy& part : at.inputs) {
    stages.push_back(map_stage(part, store, order));
    store.offset = store.offset + part.shape[op.axis] * store.strides[op.axis];
  }
  const Type type{at.type().dtype, permuted(shape, order)};
  return Lazy::stored(at.out.kernel(type, std::move(stages), at.inputs), shape, order);
}

Lazy lower_op(const Scatter& op, const Lowering& at) {
  const Lazy& data = at.inputs[0];
  const Lazy& updates = at.inputs[1];
  const Access whole = Access::dense(data.shape);
  ScatterAnchor anchor{{}, lookups_of(op.axes, data.shape, whole), op.combine, at.node.source()};
  for (const Lazy& index : std::span(at.inputs).subspan(2)) anchor.indices.push_back(index.body);
  const Access store = whole.viewed(followed_axes(op.axes), updates.shape.size());
  return Lazy::stored(at.out.kernel(
      at.type(), {{data.shape, {}, data.body, whole}, {updates.shape, anchor, updates.body, store}},
      at.inputs));
}

Lazy lower_op(const Compact& /*op*/, const Lowering& at) {
  const Lazy& mask = at.inputs[0];
  return Lazy::stored(at.out.anchored(at.type(), CompactAnchor{mask.body, mask.shape[0]}, {mask}));
}

}  // namespace ingot::passes
