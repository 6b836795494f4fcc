// Sorting and random numbers, whose elements each depend on those before them.
#include "passes/lowering.h"

namespace ingot::passes {

using namespace graph;

Lazy lower_op(const ArgSort& op, const Lowering& at) {
  const Lazy& keys = at.inputs[0];
  const SortAnchor anchor{op, keys.body, keys.shape.back()};
  return Lazy::stored(at.out.anchored(at.type(), anchor, {keys}));
}

// Always in memory, so that all who read the numbers see the same ones.
Lazy lower_op(const Random& op, const Lowering& at) {
  const Dims& shape = at.type().shape;
  Value* numbers = at.out.anchored({at.type().dtype, {product(shape)}}, RandomAnchor{op}, {});
  return Lazy::stored(numbers, shape, natural_order(shape.size()));
}

}  // namespace ingot::passes
