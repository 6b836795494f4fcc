#include "onnx/schedule.h"

#include <algorithm>
#include <unordered_map>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

/// The node that defines each name; null for an input or an initializer.
using Producers = std::unordered_map<std::string_view, const NodeDef*>;
/// For each node that is needed, the nodes that it needs.
using Dependencies = std::unordered_map<const NodeDef*, std::vector<const NodeDef*>>;

Producers find_producers(const GraphDef& graph) {
  Producers producers;
  const auto define = [](Producers& names, const std::string& name, const NodeDef* node) {
    if (!name.empty() && !names.emplace(name, node).second) {
      fail(Code::kInvalidArgument, "the model defines '{}' twice", name);
    }
  };
  for (const InputDef& input : graph.inputs) define(producers, input.name, nullptr);
  // An initializer may be listed as an input too.
  Producers initializers;
  for (const Initializer& entry : graph.initializers) define(initializers, entry.name, nullptr);
  producers.merge(initializers);
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& output : node.outputs) define(producers, output, &node);
  }
  return producers;
}

/// Works back from the outputs, noting the names that are used.
Dependencies find_needed(const GraphDef& graph, Schedule& schedule, Schedules& schedules) {
  const Producers producers = find_producers(graph);
  std::vector<const NodeDef*> pending;
  const auto use = [&](std::string_view name, std::vector<const NodeDef*>& needs) {
    if (name.empty()) return;
    schedule.used.insert(name);
    const auto producer = producers.find(name);
    if (producer == producers.end()) {
      schedule.captured.insert(name);
    } else if (producer->second != nullptr) {
      needs.push_back(producer->second);
    }
  };
  for (const std::string& output : graph.outputs) use(output, pending);

  Dependencies dependencies;
  while (!pending.empty()) {
    const NodeDef* node = pending.back();
    pending.pop_back();
    if (dependencies.contains(node)) continue;
    std::vector<const NodeDef*>& needs = dependencies[node];
    for (const std::string& input : node->inputs) use(input, needs);
    for (const GraphDef* subgraph : subgraphs_of(*node)) {
      for (const auto name : add_schedule(*subgraph, schedules).captured) use(name, needs);
    }
    pending.insert(pending.end(), needs.begin(), needs.end());
  }
  return dependencies;
}

/// Depth first, on a stack of its own, since a chain of nodes may be of any length.
std::vector<const NodeDef*> order(const GraphDef& graph, Dependencies dependencies) {
  enum class State : std::uint8_t { kNew, kOpen, kDone };
  std::unordered_map<const NodeDef*, State> states;
  std::vector<const NodeDef*> ordered;
  std::vector<const NodeDef*> path;
  const auto visit = [&](const NodeDef* node) {
    State& state = states[node];
    if (state == State::kOpen) {
      fail(Code::kInvalidArgument, "the model has a cycle: {} depends on its own output",
           describe(*node));
    }
    if (state == State::kDone) return;
    state = State::kOpen;
    path.push_back(node);
  };
  for (const NodeDef& root : graph.nodes) {
    if (dependencies.contains(&root)) visit(&root);
    while (!path.empty()) {
      std::vector<const NodeDef*>& needs = dependencies.at(path.back());
      if (needs.empty()) {
        states[path.back()] = State::kDone;
        ordered.push_back(path.back());
        path.pop_back();
      } else {
        visit(needs.back());
        needs.pop_back();
      }
    }
  }
  return ordered;
}

}  // namespace

const Schedule& add_schedule(const GraphDef& graph, Schedules& schedules) {
  const auto [entry, is_new] = schedules.try_emplace(&graph);
  Schedule& schedule = entry->second;
  if (is_new) schedule.nodes = order(graph, find_needed(graph, schedule, schedules));
  return schedule;
}

std::map<std::string_view, std::size_t> last_uses(const GraphDef& graph,
                                                  const Schedules& schedules) {
  const std::vector<const NodeDef*>& nodes = schedules.at(&graph).nodes;
  std::map<std::string_view, std::size_t> last;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& input : nodes[i]->inputs) last[input] = i;
    for (const GraphDef* subgraph : subgraphs_of(*nodes[i])) {
      for (const std::string_view name : schedules.at(subgraph).captured) last[name] = i;
    }
  }
  for (const std::string& output : graph.outputs) last[output] = nodes.size();
  return last;
}

std::string describe(const NodeDef& node) {
  const auto output = std::ranges::find_if_not(node.outputs, &std::string::empty);
  return fmt::format("{} '{}'", node.op_type,
                     node.name.empty() && output != node.outputs.end() ? *output : node.name);
}

std::vector<const GraphDef*> subgraphs_of(const Attributes& attributes) {
  std::vector<const GraphDef*> subgraphs;
  for (const auto& entry : attributes) {
    if (const auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&entry.second)) {
      subgraphs.push_back(subgraph->get());
    }
  }
  return subgraphs;
}

}  // namespace ingot::onnx
