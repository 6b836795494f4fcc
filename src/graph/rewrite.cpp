#include "graph/rewrite.h"

#include <algorithm>
#include <utility>

namespace ingot::graph {

void rewrite(Module& module, const std::function<Value*(Builder&, const Node&)>& rule) {
  std::unordered_map<const Value*, Value*> replacements;
  const auto replace = [&](std::vector<Value*>& values) {
    for (Value*& value : values) {
      if (const auto found = replacements.find(value); found != replacements.end()) {
        value = found->second;
      }
    }
  };
  const std::function<void(Graph&)> visit = [&](Graph& graph) {
    Builder builder(module.symbols, graph);
    for (auto& owned : std::exchange(graph.nodes, {})) {
      Node& node = *graph.nodes.emplace_back(std::move(owned));
      replace(node.inputs);
      for (Graph& region : node.regions) visit(region);
      if (node.outputs.size() != 1) continue;
      builder.set_sources(node.sources);
      if (Value* better = rule(builder, node)) replacements.emplace(node.output(), better);
    }
    replace(graph.results);
  };
  visit(module.main);
}

std::unordered_map<const Value*, int> count_uses(const Graph& graph) {
  std::unordered_map<const Value*, int> uses;
  for (const Value* result : graph.results) ++uses[result];
  for_each_node(graph, [&](const Node& node) {
    for (const Value* input : node.inputs) ++uses[input];
    for (const Graph& region : node.regions) {
      for (const Value* result : region.results) ++uses[result];
    }
  });
  return uses;
}

void merge_sources(std::vector<std::string>& sources, const std::vector<std::string>& more) {
  for (const std::string& source : more) {
    if (std::ranges::find(sources, source) == sources.end()) sources.push_back(source);
  }
}

}  // namespace ingot::graph
