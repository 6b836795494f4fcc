#include "graph/clone.h"

#include <unordered_map>
#include <unordered_set>

namespace ingot::graph {
namespace {

using Copies = std::unordered_map<const Value*, Value*>;

std::unique_ptr<Node> clone(const Node& node, Copies& copies) {
  auto copy = std::make_unique<Node>();
  copy->op = node.op;
  copy->symbols = node.symbols;
  copy->sources = node.sources;
  for (const Value* input : node.inputs) copy->inputs.push_back(copies.at(input));
  for (const Graph& region : node.regions) {
    Graph& inner = copy->regions.emplace_back();
    for (const auto& each : region.parameters) copies[each.get()] = inner.add_parameter(*each);
    for (const auto& each : region.nodes) inner.nodes.push_back(clone(*each, copies));
    for (const Value* result : region.results) inner.results.push_back(copies.at(result));
  }
  for (const auto& output : node.outputs) copies[output.get()] = copy->add_output(*output);
  return copy;
}

void collect_uses(const Node& node, std::unordered_set<const Value*>& seen,
                  std::vector<Value*>& uses) {
  const auto use = [&](Value* value) {
    if (seen.insert(value).second) uses.push_back(value);
  };
  for (Value* input : node.inputs) use(input);
  for (const Graph& region : node.regions) {
    for (const auto& parameter : region.parameters) seen.insert(parameter.get());
    for (const auto& inner : region.nodes) collect_uses(*inner, seen, uses);
    for (Value* result : region.results) use(result);
  }
  for (const auto& output : node.outputs) seen.insert(output.get());
}

}  // namespace

Node& append_clone(Graph& graph, const Node& node, const std::function<Value*(Value*)>& outer) {
  Copies copies;
  for (Value* value : uses_of(node)) copies[value] = outer(value);
  return *graph.nodes.emplace_back(clone(node, copies));
}

std::vector<Value*> uses_of(const Node& node) {
  std::unordered_set<const Value*> seen;
  std::vector<Value*> uses;
  collect_uses(node, seen, uses);
  return uses;
}

}  // namespace ingot::graph
