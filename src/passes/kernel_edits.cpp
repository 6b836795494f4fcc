#include "passes/kernel_edits.h"

namespace ingot::passes {

using namespace graph;

void set_kernel(Node& node, Kernel kernel) {
  node.inputs = buffers_of(kernel);
  node.op = Fused{std::make_shared<const Kernel>(std::move(kernel))};
}

void edit_stages(Graph& graph, const std::function<void(Stage&)>& edit) {
  for (const auto& node : graph.nodes) {
    for (Graph& region : node->regions) edit_stages(region, edit);
    if (const auto* fused = node->as<Fused>()) {
      Kernel kernel = *fused->kernel;
      for (Stage& stage : kernel.stages) edit(stage);
      node->op = Fused{std::make_shared<const Kernel>(std::move(kernel))};
    }
  }
}

const Access* only_read(const Body& body, const Value* buffer) {
  const Access* found = nullptr;
  for (const Term& term : body.terms) {
    if (term.operand.buffer != buffer) continue;
    const Access& access = term.operand.access;
    if (!term.lookups.empty() || access.offset != 0 || (found != nullptr && *found != access)) {
      return nullptr;
    }
    found = &access;
  }
  return found;
}

std::optional<Body> substituted(const Body& outer, const Value* buffer, Body inner) {
  const int produced = static_cast<int>(inner.terms.size()) - 1;
  const int value = inner.merge(outer, [&](const Term& term) {
    return term.operand.buffer == buffer ? std::optional(produced) : std::nullopt;
  });
  if (value + 1 != inner.terms.size()) return {};
  return inner;
}

}  // namespace ingot::passes
