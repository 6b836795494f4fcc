#include "passes/gradients/activity.h"

#include <algorithm>

#include "graph/fold.h"
#include "graph/rewrite.h"
#include "passes/gradients/kinks.h"

namespace ingot::passes::gradients {
namespace {

using namespace graph;

// The only operand of an elementwise node that is not one number throughout, or null.
const Value* only_variable(const Node& node) {
  if (node.as<Elementwise>() == nullptr) return nullptr;
  const Value* variable = nullptr;
  for (const Value* input : node.inputs) {
    if (known_splat(input)) continue;
    if (variable != nullptr) return nullptr;
    variable = input;
  }
  return variable;
}

ValueSet find_transient(const Graph& graph) {
  const auto uses = count_uses(graph);
  ValueSet feeds_formula;
  for_each_node(graph, [&](const Node& node) {
    if (node.as<Elementwise>() == nullptr) return;
    for (const Value* input : node.inputs) {
      if (uses.at(input) == 1) feeds_formula.insert(input);
    }
  });
  ValueSet transient;
  for_each_node(graph, [&](const Node& node) {
    const Value* variable = only_variable(node);
    if (variable != nullptr && feeds_formula.contains(node.output()) &&
        (uses.at(variable) > 1 || transient.contains(variable))) {
      transient.insert(node.output());
    }
  });
  return transient;
}

}  // namespace

Dependencies::Dependencies(const Graph& graph) {
  for_each_node(graph, [&](const Node& node) { add_edges(node); });
}

void Dependencies::add_edges(const Node& node) {
  const auto link = [&](const Value* from, const std::unique_ptr<Value>& to) {
    // A bit cast may undo an earlier one, so it counts as a slope, and its rule then refuses.
    const bool of_floats = (is_float(from->dtype) || is_bit_cast(from->producer)) &&
                           (is_float(to->dtype) || is_bit_cast(&node));
    edges_.push_back({from, to.get(), &node, of_floats && !is_stepwise(node)});
  };
  if (node.as<Loop>() != nullptr) {
    const Graph& body = node.regions[0];
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      for (const Value* from : {node.inputs[0], node.inputs[1], body.results[0]}) {
        link(from, node.outputs[i]);
      }
      link(body.results[i + 1], node.outputs[i]);
      if (i + 1 >= body.parameters.size()) continue;
      link(node.inputs[i + 2], node.outputs[i]);
      link(node.inputs[i + 2], body.parameters[i + 1]);
      link(body.results[i + 1], body.parameters[i + 1]);
    }
    return;
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    for (const Value* input : node.inputs) link(input, node.outputs[i]);
    for (const Graph& region : node.regions) link(region.results[i], node.outputs[i]);
  }
}

ValueSet Dependencies::reach(std::vector<const Value*> pending, Direction direction,
                             Follow follow) const {
  std::unordered_map<const Value*, std::vector<const Value*>> neighbours;
  for (const Edge& edge : edges_) {
    if (follow == Follow::kSlopes && !edge.has_slope) continue;
    if (direction == Direction::kForward) {
      neighbours[edge.from].push_back(edge.to);
    } else {
      neighbours[edge.to].push_back(edge.from);
    }
  }
  ValueSet reached(pending.begin(), pending.end());
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Value* next : neighbours[value]) {
      if (reached.insert(next).second) pending.push_back(next);
    }
  }
  return reached;
}

ValueSet Dependencies::between(std::span<Value* const> sources, const Value* sink) const {
  ValueSet values = reach({sources.begin(), sources.end()}, Direction::kForward, Follow::kSlopes);
  const ValueSet useful = reach({sink}, Direction::kBackward, Follow::kSlopes);
  std::erase_if(values, [&](const Value* value) { return !useful.contains(value); });
  return values;
}

const Node* Dependencies::obstacle(const Value* source, const Value* sink) const {
  const ValueSet varied = reach({source}, Direction::kForward, Follow::kSlopes);
  const ValueSet used = reach({sink}, Direction::kBackward, Follow::kAll);
  const auto cut = std::ranges::find_if(edges_, [&](const Edge& edge) {
    return !edge.has_slope && varied.contains(edge.from) && used.contains(edge.to);
  });
  return cut == edges_.end() ? nullptr : cut->node;
}

Activity::Activity(const Graph& graph, const Value* loss, std::span<Value* const> weights)
    : active_(Dependencies(graph).between(weights, loss)), transient_(find_transient(graph)) {}

}  // namespace ingot::passes::gradients
