#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

void sweep(Graph& graph, std::unordered_set<const Value*>& live) {
  live.insert(graph.results.begin(), graph.results.end());
  for (auto& node : std::views::reverse(graph.nodes)) {
    // A node with no output is a check, and a symbol may be in use where its tensor is not.
    const bool needed =
        node->outputs.empty() || !node->symbols.empty() ||
        std::ranges::any_of(node->outputs, [&](auto& value) { return live.contains(value.get()); });
    if (!needed) {
      node.reset();
      continue;
    }
    live.insert(node->inputs.begin(), node->inputs.end());
    for (Graph& region : node->regions) sweep(region, live);
  }
  std::erase(graph.nodes, nullptr);
}

}  // namespace

void remove_dead_code(Module& module) {
  std::unordered_set<const Value*> live;
  sweep(module.main, live);
}

}  // namespace ingot::passes
