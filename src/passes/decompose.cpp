#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// The softmax kernel vectorises along its axis. On an outer axis, reductions do better.
Value* decompose_outer_softmax(Builder& builder, const Node& node) {
  const auto* op = node.as<Softmax>();
  if (op == nullptr) return nullptr;
  Value* x = node.inputs.front();
  if (product(std::span(x->shape).subspan(op->axis + 1)) == 1) return nullptr;
  Value* shifted = builder.apply(Fn::kSub, {x, builder.reduce(Fn::kMax, x, {op->axis})});
  Value* powers = builder.apply(Fn::kExp, {shifted});
  Value* sum = builder.reduce(Fn::kAdd, powers, {op->axis});
  return op->log ? builder.apply(Fn::kSub, {shifted, builder.apply(Fn::kLog, {sum})})
                 : builder.apply(Fn::kDiv, {powers, sum});
}

}  // namespace

void decompose(Module& module) { rewrite(module, decompose_outer_softmax); }

}  // namespace ingot::passes
