#include "passes/narrow_weights.h"

#include "graph/rewrite.h"

namespace ingot::passes {
namespace {

using namespace graph;

bool takes_narrow_weights(const Node& node) {
  if (node.as<Conv>() == nullptr) return node.as<MatMul>() != nullptr;
  // A depthwise convolution has a kernel of its own, and Winograd's method needs floats.
  return is_integer(node.output()->dtype) && !is_depthwise(node);
}

void add_casts(const Graph& graph, const std::unordered_map<const Value*, int>& uses,
               std::unordered_set<const Node*>& casts) {
  std::unordered_set<const Node*> earlier;
  for (const auto& node : graph.nodes) {
    for (const Graph& region : node->regions) add_casts(region, uses, casts);
    earlier.insert(node.get());
    if (!takes_narrow_weights(*node)) continue;
    // Only then does the cast fuse into the product.
    const Value* weights = node->inputs[1];
    if (before_widening(weights) != nullptr && uses.at(weights) == 1 &&
        earlier.contains(weights->producer)) {
      casts.insert(weights->producer);
    }
  }
}

}  // namespace

bool widens_weights(DType stored, DType used) {
  return is_integer(stored) && size_of(stored) <= 2 &&
         (used == DType::kInt32 || used == DType::kFloat32);
}

bool applies(Fn fn, const Value* value) {
  const auto* op = produced_by<Elementwise>(value);
  return op != nullptr && op->fn == fn;
}

bool rearranges(const Value* value) {
  return produced_by<View>(value) != nullptr || produced_by<Reshape>(value) != nullptr;
}

Value* before_widening(const Value* value) {
  if (!applies(Fn::kCast, value)) return nullptr;
  Value* stored = value->producer->inputs.front();
  return widens_weights(stored->dtype, value->dtype) ? stored : nullptr;
}

bool is_depthwise(const Node& conv) {
  const Dims& weights = conv.inputs[1]->shape;
  return weights[1] == 1 && weights[0] == conv.as<Conv>()->groups;
}

std::unordered_set<const Node*> casts_of_weights(const Graph& main) {
  std::unordered_set<const Node*> casts;
  add_casts(main, count_uses(main), casts);
  return casts;
}

}  // namespace ingot::passes
