// Decision trees. They read their keys in no order, so they take them from memory.
#include "passes/lowering.h"

namespace ingot::passes {

Lazy lower_op(const graph::Trees& op, const Lowering& at) {
  const Lazy keys = at.out.contiguous(at.inputs[0]);
  const Lazy table = at.out.contiguous(at.inputs[1]);
  const graph::TreesAnchor anchor{op.forest, *keys.body.as_operand(), {*table.body.as_operand()}};
  return Lazy::stored(at.out.anchored(at.type(), anchor, {keys}));
}

}  // namespace ingot::passes
