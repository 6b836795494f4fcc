#include "passes/gradients/differentiate.h"

#include <algorithm>
#include <ranges>

#include "graph/clone.h"
#include "passes/gradients/rules.h"

namespace ingot::passes {

using namespace graph;
using namespace gradients;

std::vector<Value*> differentiate(Module& module, Value* loss, std::span<Value* const> weights,
                                  const std::function<void(const Node&)>& before_rule) {
  const Activity activity(module.main, loss, weights);
  std::vector<const Node*> forward;
  forward.reserve(module.main.nodes.size());
  for (const auto& node : module.main.nodes) forward.push_back(node.get());

  Builder builder(module.symbols, module.main);
  Tape tape(builder, activity);
  const auto seed = [&] { tape.add(loss, tape.filled(loss, 1)); };
  std::unordered_map<const Value*, Value*> found;
  for (const Value* weight : weights) found[weight] = nullptr;
  // Done at each use, so that no node of a gradient comes later than the rules that it is from.
  const auto settle = [&](const Value* value) {
    if (!found.contains(value)) return;
    if (const auto sum = tape.gradient(value)) found[value] = sum->cast(value->dtype).value();
  };

  if (loss->producer == nullptr && tape.wants(loss)) {
    seed();
    settle(loss);
  }
  for (const Node* node : std::views::reverse(forward)) {
    before_rule(*node);
    if (node == loss->producer && tape.wants(loss)) seed();
    pull_back(tape, *node);
    std::ranges::for_each(uses_of(*node), settle);
  }

  std::vector<Value*> results;
  results.reserve(weights.size());
  for (const Value* weight : weights) results.push_back(found.at(weight));
  return results;
}

std::string gradient_obstacle(const Module& module, const Value* loss, const Value* weight) {
  const Node* node = Dependencies(module.main).obstacle(weight, loss);
  return node == nullptr ? "" : node->source();
}

}  // namespace ingot::passes
