#include "passes/gradients/tape.h"

#include <algorithm>

#include "graph/clone.h"
#include "passes/gradients/formulas.h"

namespace ingot::passes::gradients {

using graph::Node;
using graph::Value;

Tape::Tape(graph::Builder& builder, const Tape& outer, const graph::Graph& region,
           std::span<Value* const> arguments)
    : builder_(&builder), activity_(outer.activity_), outer_(&outer) {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    replayed_[region.parameters[i].get()] = arguments[i];
  }
  for (const auto& node : region.nodes) {
    const Node& copy = replay(*node);
    for (std::size_t i = 0; i < copy.outputs.size(); ++i) {
      replayed_[node->outputs[i].get()] = copy.outputs[i].get();
    }
  }
}

bool Tape::owns(const Value* value) const { return outer_ == nullptr || replayed_.contains(value); }

Value* Tape::counterpart(Value* value) const {
  if (outer_ == nullptr) return value;
  return owns(value) ? replayed_.at(value) : outer_->counterpart(value);
}

Expr Tape::exact(Value* value) const { return {*builder_, counterpart(value)}; }

Expr Tape::recomputed(Value* value) const {
  if (!activity_->is_transient(value)) return exact(value);
  std::vector<Value*> operands = value->producer->inputs;
  for (Value*& operand : operands) operand = recomputed(operand).value();
  return {*builder_, builder_->add(value->producer->op, std::move(operands), value->type())};
}

Expr Tape::forward(Value* value) const { return recomputed(value).widened(); }

Expr Tape::filled(const Value* value, double number) const {
  return Expr(*builder_, builder_->scalar(value->dtype, number)).widened().broadcast(value->shape);
}

Node& Tape::replay(const Node& node) const {
  graph::Graph scratch;
  Node& copy = builder_->append({}, {});
  copy = std::move(append_clone(scratch, node, [&](Value* used) { return counterpart(used); }));
  for (const auto& output : copy.outputs) output->producer = &copy;
  return copy;
}

void Tape::add(const Value* value, Expr gradient) {
  gradient = gradient.expect_shape(value->shape);
  const auto [sum, is_first] = sums_.emplace(value, gradient);
  if (!is_first) sum->second = sum->second + gradient;
}

void Tape::add_slice(const Value* value, int axis, const Dim& start, Expr gradient) {
  const Slice slice{axis, start, gradient};
  if (always_at_most(0, start) && always_at_most(slice.end(), value->shape[axis])) {
    slices_[value].push_back(slice);
  } else {
    add(value, placed(gradient, axis, start, value->shape[axis]));
  }
}

void Tape::join_slices(const Value* value) {
  auto entry = slices_.extract(value);
  if (entry.empty()) return;
  std::vector<Slice>& slices = entry.mapped();
  std::ranges::sort(
      slices, {}, [](const Slice& slice) { return std::pair(slice.axis, slice.start.estimate()); });
  for (auto next = slices.begin(); next != slices.end();) {
    const int axis = next->axis;
    std::vector<Expr> parts;
    Dim end = 0;
    const auto skip_to = [&](const Dim& position) {
      Dims gap = value->shape;
      gap[axis] = position - end;
      if (gap[axis] != 0) parts.push_back(slices.front().gradient.like(0).broadcast(gap));
    };
    do {
      skip_to(next->start);
      parts.push_back(next->gradient);
      end = next->end();
      ++next;
    } while (next != slices.end() && next->axis == axis && always_at_most(end, next->start));
    skip_to(value->shape[axis]);
    add(value, concat(parts, axis));
  }
}

bool Tape::changes_between_iterations(const Dim& dim) const {
  return defers_ &&
         std::ranges::any_of(changing_, [&](const auto& name) { return dim.mentions(name); });
}

void Tape::add_scattered(const Value* value, Scattered part) {
  const auto changes = [&](const Dim& extent) { return changes_between_iterations(extent); };
  if (defers_ && !owns(value) && std::ranges::none_of(part.gradient.shape(), changes)) {
    deferred_.emplace_back(value, std::move(part));
    return;
  }
  const Expr sum = gradient_or_zeros(value);
  sums_.insert_or_assign(value, scatter(sum, {part.axes, Fn::kAdd}, part.gradient, part.indices));
}

std::optional<Expr> Tape::gradient(const Value* value) {
  join_slices(value);
  const auto found = sums_.find(value);
  return found == sums_.end() ? std::nullopt : std::optional(found->second);
}

Expr Tape::gradient_or_zeros(const Value* value) {
  const std::optional<Expr> sum = gradient(value);
  return sum ? *sum : filled(value, 0);
}

}  // namespace ingot::passes::gradients
