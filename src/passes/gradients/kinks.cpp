#include "passes/gradients/kinks.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>

#include "graph/fold.h"

namespace ingot::passes::gradients {
namespace {

using namespace graph;

bool comes_from(const Node& node, std::initializer_list<std::string_view> operators) {
  const std::string source = node.source();
  return std::ranges::count(operators, std::string_view(source).substr(0, source.find(' '))) > 0;
}

bool applies(const Node& node, std::initializer_list<Fn> fns) {
  const auto* op = node.as<Elementwise>();
  return op != nullptr && std::ranges::count(fns, op->fn) > 0;
}

// Quantisation rounds by adding and taking away a number too large to have a fraction.
bool rounds_by_bias(const Node& node) {
  if (!applies(node, {Fn::kSub}) || node.output()->dtype != DType::kFloat32) return false;
  const Node* sum = node.inputs[0]->producer;
  const std::optional<double> bias = known_splat(node.inputs[1]);
  return sum != nullptr && applies(*sum, {Fn::kAdd}) && bias >= 0x1p23 &&
         known_splat(sum->inputs[1]) == bias;
}

}  // namespace

Tie tie_of(const Node& node) {
  if (comes_from(node, {"GlobalMaxPool"})) return Tie::kFirst;
  // Nothing passes at a fixed bound.
  if (comes_from(node, {"Relu", "Clip", "HardSigmoid", "HardSwish"}) &&
      known_splat(node.inputs.back()))
    return Tie::kLast;
  // This is also what makes the slope of Softplus and Celu right at 0, where they are smooth.
  return Tie::kShared;
}

bool is_stepwise(const Node& node) {
  return node.as<Trees>() != nullptr || applies(node, {Fn::kFloor, Fn::kCeil, Fn::kRound}) ||
         rounds_by_bias(node) || comes_from(node, {"Sign"});
}

bool is_bit_cast(const Node* node) { return node != nullptr && applies(*node, {Fn::kBitCast}); }

bool leans_negative(const Node& node) {
  return comes_from(node, {"LeakyRelu", "PRelu", "Elu", "Selu"});
}

bool ends_norm(const Node& node) {
  return comes_from(node, {"ReduceL2", "LpPool", "GlobalLpPool", "MeanVarianceNormalization"});
}

}  // namespace ingot::passes::gradients
