#include "passes/regular_gather.h"

#include <algorithm>

#include "graph/access.h"

namespace ingot::passes {
namespace {

using namespace graph;

/// An int64 tensor whose element at each position is the offset that the Access gives for it.
using Ramp = std::optional<Access>;

constexpr int kMostDepth = 10;

Ramp ramp_of(const Value* value, int depth);

bool is_flat(const Access& ramp) { return ramp.strides == Dims(ramp.strides.size()); }

/// Looks through a Concat too, where the view stays within one position of its axis.
Ramp ramp_of_view(View view, const Value* source, const Dims& shape, int depth) {
  if (const auto* concat = produced_by<Concat>(source)) {
    auto& [follows, start, step] = view.axes[concat->axis];
    if (follows != View::kFixed && shape[follows] != 1) return {};
    for (const Value* part : source->producer->inputs) {
      const Dim& extent = part->shape[concat->axis];
      if (!start.constant() || !extent.constant()) return {};
      source = part;
      if (*start.constant() < *extent.constant()) break;
      start = start - extent;
    }
  }
  const Ramp ramp = ramp_of(source, depth);
  return ramp ? Ramp(ramp->viewed(view, shape.size())) : Ramp();
}

Ramp sum_of(Access a, const Access& b) {
  a.offset = a.offset + b.offset;
  std::ranges::transform(a.strides, b.strides, a.strides.begin(), std::plus());
  return a;
}

/// Only of plain positions, so that no coefficient can overflow.
Ramp product_of(Access positions, const Access& factor) {
  const auto is_plain = [](const Dim& stride) { return stride == 0 || stride == 1; };
  if (!is_flat(factor) || positions.offset != 0) return {};
  if (!std::ranges::all_of(positions.strides, is_plain)) return {};
  for (Dim& stride : positions.strides) stride = stride * factor.offset;
  return positions;
}

Ramp ramp_of(const Value* value, int depth) {
  const Node* node = value->producer;
  if (node == nullptr || value->dtype != DType::kInt64 || ++depth > kMostDepth) return {};
  if (node->as<Iota>() != nullptr) return Access{0, {1}};
  if (known_count(*value) == 1) {
    const std::optional<Dims> only = known_dims(value);
    if (only && only->front().offset() >= 0 && only->front().offset() <= INGOT_MAX_EXTENT) {
      return Access{only->front(), Dims(value->rank())};
    }
  }
  if (const auto* view = node->as<View>()) {
    return ramp_of_view(*view, node->inputs[0], value->shape, depth);
  }
  if (node->as<Reshape>() != nullptr) {
    const Ramp ramp = ramp_of(node->inputs[0], depth);
    return ramp ? ramp->reshaped(node->inputs[0]->shape, value->shape) : Ramp();
  }
  const auto* op = node->as<Elementwise>();
  if (op == nullptr || (op->fn != Fn::kAdd && op->fn != Fn::kMul)) return {};
  const Ramp a = ramp_of(node->inputs[0], depth);
  const Ramp b = a ? ramp_of(node->inputs[1], depth) : Ramp();
  if (!a || !b) return {};
  if (op->fn == Fn::kAdd) return sum_of(*a, *b);
  return is_flat(*b) ? product_of(*a, *b) : product_of(*b, *a);
}

/// The data, with some axes split in two, and how the view reads it.
struct Reading {
  Dims shape;
  View view;

  void add(const Dim& extent, View::Axis axis) {
    shape.push_back(extent);
    view.axes.push_back(std::move(axis));
  }
};

/// False unless one output axis moves `index`, or two that count rows and columns of a flattened
/// axis. No index may be negative, for that would count from the end.
bool add_indexed_axis(Reading& reading, const Dim& extent, const Access& index, const Dims& shape) {
  std::vector<int> moving;
  moving.reserve(shape.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!always_at_most(0, index.strides[axis])) return false;
    if (index.strides[axis] != 0 && shape[axis] != 1) moving.push_back(axis);
  }
  if (!always_at_most(0, index.offset)) return false;
  if (moving.size() == 1) {
    reading.add(extent, {moving[0], index.offset, index.strides[moving[0]]});
    return true;
  }
  if (moving.size() != 2 || index.offset != 0 || index.strides[moving[1]] != 1) return false;
  const Dim& columns = index.strides[moving[0]];
  const std::optional<Dim> rows = exact_div(extent, columns);
  if (!rows || !always_at_most(shape[moving[1]], columns)) return false;
  reading.add(*rows, {moving[0]});
  reading.add(columns, {moving[1]});
  return true;
}

}  // namespace

Value* gather_as_view(Builder& builder, const Node& node) {
  Value* data = node.inputs[0];
  const Dims& shape = node.output()->shape;
  Reading reading;
  auto indices = node.inputs.begin() + 1;
  for (int axis = 0; axis < data->rank(); ++axis) {
    const int follows = node.as<Gather>()->axes[axis];
    if (follows != kIndexed) {
      reading.add(data->shape[axis], {follows});
      continue;
    }
    const Ramp index = ramp_of(*indices++, 0);
    if (!index || !add_indexed_axis(reading, data->shape[axis], *index, shape)) return nullptr;
  }
  if (reading.shape.size() > INGOT_MAX_RANK) return nullptr;

  // What is out of range for certain stays a gather, which fails the call and not the compilation.
  Dims last;
  last.reserve(reading.shape.size());
  for (std::size_t axis = 0; axis < reading.shape.size(); ++axis) {
    const auto& [follows, start, step] = reading.view.axes[axis];
    last.push_back(start + step * (shape[follows] - 1));
    if (always_at_most(reading.shape[axis], last.back())) return nullptr;
  }
  for (std::size_t axis = 0; axis < last.size(); ++axis) {
    builder.require({at_most(last[axis] + 1, reading.shape[axis]), equal(product(shape), 0)},
                    "index %d is out of range for an axis of size %d",
                    {last[axis], reading.shape[axis]});
  }
  return builder.view(builder.reshape(data, reading.shape), reading.view, shape);
}

}  // namespace ingot::passes
