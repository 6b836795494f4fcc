#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// log(sum(exp(x))) where the greatest x is 0. Its 1 stays out of the sum, in which it would drown
// the small terms that are all that a near certainty's logarithm consists of.
Value* log_of_sum(Builder& builder, Value* x, int axis) {
  // Each sum has a test of its own, which is cheaper than storing one for both.
  const auto is_peak = [&] { return builder.apply(Fn::kEqual, x, 0); };
  Value* peaks = builder.reduce(Fn::kAdd, builder.cast(is_peak(), x->dtype), {axis});
  Value* small = builder.apply(
      Fn::kSelect, {is_peak(), builder.scalar(x->dtype, 0), builder.apply(Fn::kExp, {x})});
  Value* rest = builder.apply(
      Fn::kAdd, {builder.reduce(Fn::kAdd, small, {axis}), builder.apply(Fn::kSub, peaks, 1)});
  // log1p, by correcting for what the addition rounds away. Unlike kLog1p, this is vectorised.
  Value* sum = builder.apply(Fn::kAdd, rest, 1);
  Value* lost = builder.apply(Fn::kSub, {rest, builder.apply(Fn::kSub, sum, 1)});
  return builder.apply(Fn::kAdd,
                       {builder.apply(Fn::kLog, {sum}), builder.apply(Fn::kDiv, {lost, sum})});
}

// The softmax kernel vectorises along its axis. On an outer axis, reductions do better.
Value* decompose_outer_softmax(Builder& builder, const Node& node) {
  const auto* op = node.as<Softmax>();
  if (op == nullptr) return nullptr;
  Value* x = node.inputs.front();
  if (product(std::span(x->shape).subspan(op->axis + 1)) == 1) return nullptr;
  Value* shifted = builder.apply(Fn::kSub, {x, builder.reduce(Fn::kMax, x, {op->axis})});
  if (op->log) return builder.apply(Fn::kSub, {shifted, log_of_sum(builder, shifted, op->axis)});
  Value* powers = builder.apply(Fn::kExp, {shifted});
  return builder.apply(Fn::kDiv, {powers, builder.reduce(Fn::kAdd, powers, {op->axis})});
}

}  // namespace

void decompose(Module& module) { rewrite(module, decompose_outer_softmax); }

}  // namespace ingot::passes
