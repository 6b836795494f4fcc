// Where to cut a model into stages and segments.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>
#include <unordered_set>

#include "graph/clone.h"
#include "graph/memory_plan.h"
#include "passes/training/step.h"

namespace ingot::passes {
namespace {

using namespace graph;
using Nodes = std::vector<const Node*>;

bool only_views(const Node& node) {
  return node.as<View>() != nullptr || node.as<Reshape>() != nullptr;
}

double bytes_of(const Node& node) {
  double bytes = 0;
  for (const auto& output : node.outputs) bytes += byte_size(*output).estimate();
  return only_views(node) ? 0 : bytes;
}

/// In multiply-adds of a product, several of which take as long as moving a byte.
double work_of(const Node& node) {
  constexpr double kWorkOfAByte = 2;
  double work = kWorkOfAByte * bytes_of(node);
  if (node.as<MatMul>() != nullptr) {
    work += product(node.output()->shape).estimate() * node.inputs[0]->shape.back().estimate();
  } else if (node.as<Conv>() != nullptr) {
    const std::span<const Dim> filter = node.inputs[1]->shape;
    work += product(node.output()->shape).estimate() * product(filter.subspan(1)).estimate();
  }
  const double repeats = node.as<Loop>() != nullptr ? Dim::symbol("n").estimate() : 1;
  for (const Graph& region : node.regions) {
    for (const auto& inner : region.nodes) work += repeats * work_of(*inner);
  }
  return work;
}

/// The forward nodes that depend on the micro-batch. The others need no place of their own.
Nodes active_nodes(const Step& step) {
  const Graph& graph = step.program.module.main;
  std::unordered_set<const Value*> active;
  for (std::size_t i = 0; i < graph.parameters.size(); ++i) {
    if (step.program.inputs[i].role == INGOT_ROLE_INPUT) active.insert(graph.parameters[i].get());
  }
  Nodes nodes;
  for (const auto& node : graph.nodes) {
    const auto is_active = [&](const Value* value) { return active.contains(value); };
    if (!step.is_forward(node.get()) || std::ranges::none_of(uses_of(*node), is_active)) continue;
    nodes.push_back(node.get());
    for (const auto& output : node->outputs) active.insert(output.get());
  }
  return nodes;
}

/// For each of `nodes`, the bytes that earlier ones hand to it or to later ones.
std::vector<double> bytes_crossing(const Nodes& nodes) {
  std::unordered_map<const Value*, std::size_t> last_use;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* value : uses_of(*nodes[i])) last_use[value] = i;
  }
  std::vector<double> changes(nodes.size() + 1);
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const auto& output : nodes[i]->outputs) {
      if (!last_use.contains(output.get())) continue;
      const double bytes = std::round(byte_size(*output).estimate());
      changes[i + 1] += bytes;
      changes[last_use.at(output.get()) + 1] -= bytes;
    }
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

/// Numbers `nodes` in at most `count` runs of about equal load. A cut may stray from its place by
/// `slack` of a run's load, to where less is alive.
template <typename Load>
std::unordered_map<const Node*, std::int64_t> cut_evenly(const Nodes& nodes, const Load& load_of,
                                                         int count, double slack) {
  std::vector<double> before = {0};
  for (const Node* node : nodes) before.push_back(before.back() + load_of(node));
  const std::vector<double> crossing = bytes_crossing(nodes);
  const double share = before.back() / count;

  std::set<std::size_t> cuts;
  for (int run = 1; run < count; ++run) {
    const auto badness = [&](std::size_t cut) {
      const double distance = std::abs(before[cut] - run * share);
      return std::tuple(std::max(distance, slack * share), crossing[cut], distance);
    };
    std::optional<std::size_t> best;
    for (std::size_t cut = 1; cut < nodes.size(); ++cut) {
      // An operator stays whole, so that a batch normalisation's statistics have one writer.
      if (nodes[cut]->sources == nodes[cut - 1]->sources) continue;
      if (!best || badness(cut) < badness(*best)) best = cut;
    }
    if (best) cuts.insert(*best);
  }
  std::unordered_map<const Node*, std::int64_t> runs;
  std::int64_t run = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i) runs[nodes[i]] = run += cuts.contains(i) ? 1 : 0;
  return runs;
}

/// Extends the numbers of some forward nodes to all. One that has none goes with the latest that
/// it uses, or failing that with the earliest that uses it.
Parts complete(const Step& step, std::unordered_map<const Node*, std::int64_t> numbers) {
  Nodes nodes;
  // A symbol is no operand, so all that follows its definition might use it.
  std::int64_t floor = 0;
  for (const auto& node : step.program.module.main.nodes) {
    if (!step.is_forward(node.get())) break;
    nodes.push_back(node.get());
    for (const Value* value : uses_of(*node)) {
      if (!numbers.contains(value->producer)) continue;
      const std::int64_t earlier = numbers.at(value->producer);
      numbers[node.get()] = std::max(numbers[node.get()], earlier);
    }
    if (numbers.contains(node.get()) || !node->symbols.empty()) {
      numbers[node.get()] = std::max(numbers[node.get()], floor);
    }
    if (!node->symbols.empty()) floor = numbers.at(node.get());
  }
  std::unordered_map<const Node*, std::int64_t> first_use;
  for (const Node* node : std::views::reverse(nodes)) {
    if (first_use.contains(node)) numbers.try_emplace(node, first_use.at(node));
    if (!numbers.contains(node)) continue;
    for (const Value* value : uses_of(*node)) {
      std::int64_t& first = first_use.try_emplace(value->producer, numbers.at(node)).first->second;
      first = std::min(first, numbers.at(node));
    }
  }

  std::set<std::int64_t> used;
  for (const Node* node : nodes) {
    if (numbers.contains(node)) used.insert(numbers.at(node));
  }
  Parts parts{.count = std::max(static_cast<int>(used.size()), 1)};
  for (const Node* node : nodes) {
    const auto number = numbers.contains(node) ? used.find(numbers.at(node)) : used.begin();
    parts.of[node] = static_cast<int>(std::distance(used.begin(), number));
  }
  return parts;
}

}  // namespace

Parts find_stages(const Step& step, const std::map<std::string, std::int64_t>& marks, int most) {
  const Nodes nodes = active_nodes(step);
  std::unordered_map<const Node*, std::int64_t> marked;
  for (const Node* node : nodes) {
    for (const std::string& source : node->sources) {
      if (marks.contains(source)) marked[node] = std::max(marked[node], marks.at(source));
    }
  }
  if (!marked.empty()) return complete(step, marked);

  std::unordered_map<const Node*, double> backward_work;
  for (const auto& node : step.program.module.main.nodes) {
    if (!step.is_forward(node.get())) backward_work[step.origins.at(node.get())] += work_of(*node);
  }
  const auto work = [&](const Node* node) { return work_of(*node) + backward_work[node]; };
  constexpr double kSlack = 0.03;
  most = static_cast<int>(std::clamp<std::size_t>(nodes.size(), 1, most));
  return complete(step, cut_evenly(nodes, work, most, kSlack));
}

Parts find_segments(const Step& step, const Parts& stages) {
  // Most forward values are fused away. Only those that the backward pass reads take memory.
  std::unordered_set<const Node*> kept;
  for (const auto& node : step.program.module.main.nodes) {
    if (step.is_forward(node.get())) continue;
    for (const Value* value : uses_of(*node)) {
      while (value->producer != nullptr && only_views(*value->producer)) {
        value = value->producer->inputs.front();
      }
      kept.insert(value->producer);
    }
  }
  const auto memory = [&](const Node* node) { return kept.contains(node) ? bytes_of(*node) : 0; };

  std::vector<Nodes> by_stage(stages.count);
  for (const Node* node : active_nodes(step)) by_stage[stages.of.at(node)].push_back(node);
  std::unordered_map<const Node*, std::int64_t> numbers;
  std::int64_t first = 0;
  for (const Nodes& nodes : by_stage) {
    if (nodes.empty()) continue;
    double total = 0;
    for (const Node* node : nodes) total += memory(node);
    // With k cuts of c bytes, the peak is k·c + total / k. The cuts find narrow places.
    std::vector<double> crossing = bytes_crossing(nodes);
    std::ranges::sort(crossing);
    const double narrow = std::max(crossing[crossing.size() / 4], 1.0);
    const int count = static_cast<int>(
        std::clamp(std::round(std::sqrt(total / narrow)), 1.0, std::sqrt(nodes.size()) + 1));
    constexpr double kSlack = 0.3;
    for (const auto& [node, run] : cut_evenly(nodes, memory, count, kSlack)) {
      numbers[node] = first + run;
    }
    first += count;
  }
  return complete(step, numbers);
}

}  // namespace ingot::passes
