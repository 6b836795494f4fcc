#include "passes/kernel_writer.h"

#include <algorithm>

#include "graph/rewrite.h"

namespace ingot::passes {

using namespace graph;

namespace {

// For each term, whether its value changes along `axis`.
std::vector<bool> changes_along(const Body& body, std::size_t axis) {
  std::vector<bool> changes;
  changes.reserve(body.terms.size());
  for (const Term& term : body.terms) {
    changes.push_back((term.has_access() && term.operand.access.strides[axis] != 0) ||
                      std::ranges::any_of(term.arguments, [&](int each) { return changes[each]; }));
  }
  return changes;
}

// How the load `term` would move if each of its indices counted up by one.
Access typical_access(const Body& body, const Term& term) {
  Access access = term.operand.access;
  for (std::size_t axis = 0; !term.lookups.empty() && axis < access.strides.size(); ++axis) {
    const std::vector<bool> changes = changes_along(body, axis);
    for (std::size_t i = 0; i < term.lookups.size() && access.strides[axis] == 0; ++i) {
      if (changes[term.arguments[i]]) access.strides[axis] = term.lookups[i].stride;
    }
  }
  return access;
}

}  // namespace

Lazy Lazy::stored(Value* buffer, const Dims& shape, std::span<const int> order) {
  return {shape, Body::load({buffer, Access::dense(shape, order)})};
}

Lazy Lazy::stored(Value* buffer) {
  return stored(buffer, buffer->shape, natural_order(buffer->shape.size()));
}

Lazy Lazy::viewed(const View& view, Dims to) const {
  Body seen = body.viewed(view, to.size());
  return {std::move(to), std::move(seen), sources};
}

Lazy Lazy::transposed(std::span<const int> order) const {
  return {permuted(shape, order), body.transposed(order), sources};
}

std::vector<int> Lazy::best_order() const {
  for (const Term& term : body.terms) {
    if (term.kind != Term::Kind::kLoad) continue;
    const Access access = typical_access(body, term);
    bool broadcast = false;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      broadcast |= shape[axis] != 1 && access.strides[axis] == 0;
    }
    if (!broadcast) return access.memory_order(shape);
  }
  return natural_order(shape.size());
}

Stage map_stage(const Lazy& x, const Access& store, std::span<const int> order) {
  return {permuted(x.shape, order), {}, x.body.transposed(order), store.transposed(order)};
}

Value* KernelWriter::kernel(Type type, std::vector<Stage> stages,
                            const std::vector<Lazy>& operands) {
  Node& node = *graph_->nodes.emplace_back(std::make_unique<Node>());
  auto kernel = std::make_shared<const Kernel>(Kernel{std::move(stages)});
  node.inputs = buffers_of(*kernel);
  node.op = Fused{std::move(kernel)};
  for (const Lazy& operand : operands) merge_sources(node.sources, operand.sources);
  merge_sources(node.sources, sources_);
  return node.add_output(std::move(type));
}

Value* KernelWriter::anchored(const Type& type, Anchor anchor, const std::vector<Lazy>& operands) {
  Stage stage{type.shape, std::move(anchor), Body::anchor(type.dtype), Access::dense(type.shape)};
  return kernel(type, {std::move(stage)}, operands);
}

Value* KernelWriter::copy(const Lazy& x) {
  Value* buffer =
      kernel({x.body.dtype(), x.shape}, {{x.shape, {}, x.body, Access::dense(x.shape)}}, {x});
  // The node that asks for the copy is named only if there is nothing else to it.
  if (!x.sources.empty()) buffer->producer->sources = x.sources;
  return buffer;
}

Lazy KernelWriter::in_memory(const Lazy& x) {
  if (x.body.as_operand() != nullptr) return x;
  const std::vector<int> order = x.best_order();
  return Lazy::stored(copy(x.transposed(order)), x.shape, order);
}

Lazy KernelWriter::contiguous(const Lazy& x) {
  const Operand* operand = x.body.as_operand();
  return operand != nullptr && operand->access.is_contiguous(x.shape) ? x : Lazy::stored(copy(x));
}

Lazy KernelWriter::reshape(const Lazy& x, const Dims& shape) {
  if (auto body = x.body.reshaped(x.shape, shape)) return {shape, std::move(*body), x.sources};
  return Lazy::stored(copy(x), shape, natural_order(shape.size()));
}

}  // namespace ingot::passes
