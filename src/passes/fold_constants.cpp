#include <algorithm>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "graph/fold.h"
#include "graph/limits.h"
#include "graph/rewrite.h"
#include "passes/narrow_weights.h"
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

// The weights or the table that `node` reads from memory, before any view of them; or null.
const Value* weights_of(const Node& node) {
  const bool is_product = node.as<MatMul>() != nullptr || node.as<Conv>() != nullptr;
  if (!is_product && node.as<Gather>() == nullptr) return nullptr;
  const Value* weights = node.inputs[is_product ? 1 : 0];
  return produced_by<View>(weights) != nullptr ? weights->producer->inputs.front() : weights;
}

// The steps that unpack compressed weights. They are folded although the result is larger, since
// each call would otherwise make all the weights anew.
std::unordered_set<const Value*> unpacking_steps(const Graph& main) {
  constexpr std::int64_t kMostGrowth = 8;  // From bytes to single bits.
  struct Largest {
    std::int64_t constant = 0;
    std::int64_t step = 0;
  };
  std::unordered_map<const Value*, Largest> from_constants;
  std::vector<const Node*> candidates;
  std::unordered_set<const Value*> steps;
  for_each_node(main, [&](const Node& node) {
    if (const auto found = from_constants.find(weights_of(node)); found != from_constants.end()) {
      const Largest& largest = found->second;
      if (largest.step <= largest.constant * kMostGrowth + kSmallTensor) steps.insert(found->first);
    }
    if (node.outputs.size() != 1 || !node.regions.empty()) return;
    const auto count = known_count(*node.output());
    if (!count || (node.inputs.empty() && node.as<Constant>() == nullptr)) return;
    Largest largest{node.inputs.empty() ? *count : 0, *count};
    for (const Value* input : node.inputs) {
      const auto found = from_constants.find(input);
      if (found == from_constants.end()) return;
      largest = {std::max(largest.constant, found->second.constant),
                 std::max(largest.step, found->second.step)};
    }
    from_constants[node.output()] = largest;
    candidates.push_back(&node);
  });
  for (const Node* node : std::views::reverse(candidates)) {
    if (!steps.contains(node->output())) continue;
    for (const Value* input : node->inputs) {
      const bool reads_through =
          node->as<Elementwise>() != nullptr && produced_by<View>(input) != nullptr;
      steps.insert(reads_through ? input->producer->inputs.front() : input);
    }
  }
  return steps;
}

// The memory that a graph's constants hold. Each step of folding may be small, and yet a chain of
// them doubles a constant every time, or thousands each make a copy of one.
class Holdings {
 public:
  explicit Holdings(const Graph& main) {
    for_each_node(main, [&](const Node& node) { hold(node.op); });
    allowance_ = kMostWeightGrowth * bytes_;
  }

  // Throws if the result is beyond all proportion. One that only lacks room is left to the run.
  [[nodiscard]] bool has_room_for(const Node& node) const {
    constexpr std::int64_t kLargestMiB = 256;
    constexpr std::int64_t kTotalMiB = 1024;
    const Value& result = *node.output();
    const std::int64_t count = known_count(result).value();
    const auto bytes = static_cast<std::int64_t>(count * size_of(result.dtype));
    if (bytes > (kLargestMiB << 20) + allowance_) {
      fail(Code::kUnsupported,
           "{}: folding would make the constant {}{}, and the limit is {} MiB, plus {} times the "
           "model's weights. With the option fold_constants=false, each call computes it",
           node.source(), name_of(result.dtype), to_string(result.shape), kLargestMiB,
           kMostWeightGrowth);
    }
    return count <= kSmallTensor || bytes_ + bytes <= (kTotalMiB << 20) + allowance_;
  }

  void hold(const Op& op) {
    const auto* constant = std::get_if<Constant>(&op);
    if (constant != nullptr && holders_[constant->value.data()]++ == 0) {
      bytes_ += constant->value.byte_size();
    }
  }

  void release(const Tensor& tensor) {
    if (--holders_[tensor.data()] == 0) bytes_ -= tensor.byte_size();
  }

 private:
  std::unordered_map<const std::byte*, int> holders_;
  std::int64_t bytes_ = 0;
  std::int64_t allowance_ = 0;
};

class Folder {
 public:
  explicit Folder(const Graph& main)
      : uses_(count_uses(main)),
        kept_(casts_of_weights(main)),
        unpacking_(unpacking_steps(main)),
        holdings_(main) {}

  void visit(Graph& graph) {
    for (const auto& node : graph.nodes) {
      for (Graph& region : node->regions) visit(region);
      if (node->inputs.empty() || node->outputs.size() != 1 || !node->regions.empty() ||
          kept_.contains(node.get()) ||
          !(unpacking_.contains(node->output()) || stays_small(*node)) ||
          !holdings_.has_room_for(*node)) {
        continue;
      }
      if (auto folded = fold_once(*node)) {
        node->op = std::move(*folded);
        holdings_.hold(node->op);
        drop_inputs(*node);
      }
    }
  }

 private:
  // Nodes that transpose one weight alike, as the branches of a merged decoder do, share a tensor.
  std::optional<Op> fold_once(const Node& node) {
    if (const auto* view = node.as<View>();
        view != nullptr && known_count(*node.output()) > kSmallTensor) {
      auto& earlier = views_[node.inputs.front()];
      for (const auto& [axes, value] : earlier) {
        if (axes == view->axes && value->type() == node.output()->type() && uses_[value] > 0 &&
            known_tensor(value) != nullptr) {
          return value->producer->op;
        }
      }
      if (known_tensor(node.inputs.front()) != nullptr)
        earlier.emplace_back(view->axes, node.output());
    }
    return fold(node.op, node.inputs, *node.output());
  }

  // Frees each weight as soon as it is spent, so that the model is never in memory twice.
  void drop_inputs(Node& node) {
    for (const Value* input : std::exchange(node.inputs, {})) {
      if (--uses_[input] > 0) continue;
      if (const Tensor* tensor = known_tensor(input)) {
        holdings_.release(*tensor);
        input->producer->op = Constant{};
      }
      if (produced_by<View>(input) != nullptr) drop_inputs(*input->producer);
    }
  }

  std::unordered_map<const Value*, int> uses_;
  std::unordered_set<const Node*> kept_;
  std::unordered_set<const Value*> unpacking_;
  Holdings holdings_;
  /// The large views that were taken of each constant.
  std::unordered_map<const Value*, std::vector<std::pair<std::vector<View::Axis>, const Value*>>>
      views_;
};

}  // namespace

void fold_constants(Module& module) { Folder(module.main).visit(module.main); }

}  // namespace ingot::passes
