#include <unordered_set>
#include <utility>

#include "graph/clone.h"
#include "passes/training/step.h"

namespace ingot::passes {
namespace {

using namespace graph;

class Recomputer {
 public:
  Recomputer(Step& step, const Parts& segments)
      : step_(step), graph_(step.program.module.main), segments_(segments) {
    for (const auto& [node, segment] : segments.of) {
      for (const Value* value : uses_of(*node)) {
        if (value->producer != nullptr && segments.of.at(value->producer) != segment) {
          checkpoints_.insert(value);
        }
      }
    }
  }

  void run() {
    std::vector<std::unique_ptr<Node>> replaced;
    for (auto& node : std::exchange(graph_.nodes, {})) {
      if (step_.is_forward(node.get())) {
        graph_.nodes.push_back(std::move(node));
      } else {
        copy(*node, step_.origins.at(node.get()));
        replaced.push_back(std::move(node));
      }
    }
    // The results that are forward values are anchors and statistics, which stay as they are.
    for (Value*& result : graph_.results) {
      if (result->producer != nullptr && !step_.is_forward(result->producer)) {
        result = copies_.at(result);
      }
    }
    for (const auto& node : replaced) step_.origins.erase(node.get());
  }

 private:
  /// The last segment's backward pass follows at once, and a symbol gets its value only once.
  [[nodiscard]] bool is_kept(const Value* value) const {
    const Node* node = value->producer;
    return node == nullptr || checkpoints_.contains(value) || !node->symbols.empty() ||
           segments_.of.at(node) == segments_.count - 1;
  }

  void copy(const Node& node, const Node* origin) {
    const Node& again = append_clone(graph_, node, [&](Value* value) {
      if (!copies_.contains(value)) {
        if (is_kept(value)) return value;
        copy(*value->producer, origin);
      }
      return copies_.at(value);
    });
    step_.origins[&again] = origin;
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      copies_[node.outputs[i].get()] = again.outputs[i].get();
    }
  }

  Step& step_;
  Graph& graph_;
  const Parts& segments_;
  std::unordered_set<const Value*> checkpoints_;
  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace

void recompute(Step& step, const Parts& segments) { Recomputer(step, segments).run(); }

}  // namespace ingot::passes
