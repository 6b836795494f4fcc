#include "graph/rewrite.h"
#include "passes/passes.h"
#include "passes/regular_gather.h"

namespace ingot::passes {
namespace {

using namespace graph;

Value* cheaper_power(Builder& builder, Value* x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return builder.apply(Fn::kMul, {x, x});
  // A 16-bit float would round, or overflow, in between.
  if (size_of(x->dtype) < 4) return nullptr;
  if (exponent == 3) return builder.apply(Fn::kMul, {builder.apply(Fn::kMul, {x, x}), x});
  if (exponent == -1 && is_float(x->dtype)) {
    return builder.apply(Fn::kDiv, {builder.scalar(x->dtype, 1), x});
  }
  return nullptr;
}

Value* cheaper(Builder& builder, const Node& node) {
  if (node.as<Gather>() != nullptr) return gather_as_view(builder, node);
  const auto* op = node.as<Elementwise>();
  if (op == nullptr || node.inputs.size() != 2) return nullptr;
  const auto right = known_splat(node.inputs[1]);
  if (op->fn == Fn::kPow && right) return cheaper_power(builder, node.inputs[0], *right);
  if ((op->fn == Fn::kMul || op->fn == Fn::kDiv) && right == 1) return node.inputs[0];
  if (op->fn == Fn::kMul && known_splat(node.inputs[0]) == 1) return node.inputs[1];
  return nullptr;
}

}  // namespace

void reduce_strength(Module& module) { rewrite(module, cheaper); }

}  // namespace ingot::passes
