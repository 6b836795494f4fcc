// Quantising clamps a float, adds a constant so large that the sum is whole, and makes a code of
// the sum's bits. Where that code only becomes a float again, subtracting the constant is enough.
#include <array>
#include <cmath>
#include <ranges>

#include "graph/rewrite.h"
#include "graph/scalar.h"
#include "passes/narrow_weights.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

constexpr double kMostCodes = 1 << 8;

// The greater (`is_lower`) or lesser of `x` and a constant `limit`, which a NaN gives too.
struct Limited {
  const Value* x;
  double limit;
};

std::optional<Limited> limited(const Value* value, bool is_lower) {
  if (!applies(Fn::kSelect, value) || !applies(Fn::kLess, value->producer->inputs[0])) return {};
  const std::vector<Value*>& choice = value->producer->inputs;
  const std::vector<Value*>& compared = choice[0]->producer->inputs;
  const auto limit = known_splat(choice[2]);
  if (!limit || compared[is_lower ? 1 : 0] != choice[1] ||
      known_splat(compared[is_lower ? 0 : 1]) != limit) {
    return {};
  }
  return {{choice[1], *limit}};
}

// `steps` of `x`, last step first. A step's second operand is a constant.
std::optional<Scalar> through(const std::vector<const Node*>& steps, Scalar x) {
  for (const Node* step : std::views::reverse(steps)) {
    const std::array operands{x, known_splat_scalar(step->inputs.back()).value_or(x)};
    const auto next = evaluate(step->as<Elementwise>()->fn, step->output()->dtype,
                               std::span(operands).first(step->inputs.size()));
    if (!next) return {};
    x = *next;
  }
  return x;
}

Value* rounded(Builder& builder, const Node& node,
               const std::unordered_map<const Value*, int>& uses) {
  if (before_widening(node.output()) == nullptr || node.output()->dtype != DType::kFloat32) {
    return nullptr;
  }
  std::vector<const Node*> steps = {&node};
  Value* biased = node.inputs.front();
  for (; is_integer(biased->dtype); biased = biased->producer->inputs.front()) {
    // A code that is stored anyway is smaller than its float.
    if (produced_by<Elementwise>(biased) == nullptr || uses.at(biased) != 1) return nullptr;
    const std::vector<Value*>& inputs = biased->producer->inputs;
    if (inputs.size() > 2 || (inputs.size() == 2 && !known_splat(inputs[1]))) return nullptr;
    steps.push_back(biased->producer);
  }
  if (biased->dtype != DType::kFloat32 || !applies(Fn::kAdd, biased)) return nullptr;
  const double bias = known_splat(biased->producer->inputs[1]).value_or(0);
  const auto upper = limited(biased->producer->inputs[0], /*is_lower=*/false);
  if (!upper) return nullptr;
  const auto lower = limited(upper->x, /*is_lower=*/true);
  if (bias < 0x1p23 + kMostCodes || bias > 0x1p24 - kMostCodes || !lower ||
      !(-kMostCodes <= lower->limit && lower->limit <= upper->limit &&
        upper->limit <= kMostCodes)) {
    return nullptr;
  }
  // Trying every code covers all the ways to spell a zero point.
  for (auto whole = std::lround(std::floor(lower->limit)); whole <= std::ceil(upper->limit);
       ++whole) {
    const auto number = static_cast<double>(whole);
    const auto result = through(steps, Scalar::from_real(DType::kFloat32, bias + number));
    if (!result || result->real != number) return nullptr;
  }
  return builder.apply(Fn::kSub, biased, bias);
}

}  // namespace

void skip_codes(Module& module) {
  const auto uses = count_uses(module.main);
  rewrite(module, [&](Builder& builder, const Node& node) { return rounded(builder, node, uses); });
}

}  // namespace ingot::passes
