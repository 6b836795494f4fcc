#include <utility>

#include "graph/fold.h"
#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// Whether the result has no more elements than the constants that it is made from.
bool stays_small(const Node& node) {
  const auto count = known_count(*node.output());
  std::int64_t budget = kSmallTensor;
  for (const Value* input : node.inputs) {
    if (produced_by<View>(input) != nullptr) input = input->producer->inputs.front();
    if (const Tensor* tensor = known_tensor(input)) {
      budget += static_cast<std::int64_t>(tensor->element_count());
    }
  }
  return count && *count <= budget;
}

class Folder {
 public:
  explicit Folder(const Graph& main) : uses_(count_uses(main)) {}

  void visit(Graph& graph) {
    for (const auto& node : graph.nodes) {
      for (Graph& region : node->regions) visit(region);
      if (node->inputs.empty() || node->outputs.size() != 1 || !node->regions.empty() ||
          !stays_small(*node)) {
        continue;
      }
      if (auto folded = fold(node->op, node->inputs, *node->output())) {
        node->op = std::move(*folded);
        drop_inputs(*node);
      }
    }
  }

 private:
  // Frees each weight as soon as it is spent, so that the model is never in memory twice.
  void drop_inputs(Node& node) {
    for (const Value* input : std::exchange(node.inputs, {})) {
      if (--uses_[input] > 0) continue;
      if (known_tensor(input) != nullptr) input->producer->op = Constant{};
      if (produced_by<View>(input) != nullptr) drop_inputs(*input->producer);
    }
  }

  std::unordered_map<const Value*, int> uses_;
};

}  // namespace

void fold_constants(Module& module) { Folder(module.main).visit(module.main); }

}  // namespace ingot::passes
