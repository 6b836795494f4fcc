// Elementwise stages, which also do all copying, transposing and gathering.
#include "codegen/kernels/body.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/transpose.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const std::monostate& /*no_anchor*/) {
  const graph::Stage& stage = context.stage();
  const Dims& shape = stage.shape;
  if (shape.empty()) {
    context.parallel_for(1, [&](Task& task, Expr, Expr) { finish(task, stage, {}); });
    return;
  }

  if (emit_if_transposition(context)) return;

  // A last axis as short as an image's colours would leave most lanes idle.
  constexpr std::int64_t kShortAxis = 3;
  const bool short_last = shape.size() > 1 && always_at_most(shape.back(), kShortAxis);
  const std::size_t axis = shape.size() - (short_last ? 2 : 1);
  const Dim& length = shape[axis];
  const int lanes = context.lanes(stage.body.dtype());

  constexpr std::int64_t kChunk = 2048;
  Dims items(shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis));
  items.push_back(ceil_div(length, kChunk));

  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, items, begin, end, [&](Exprs position) {
      const Expr start = position.back() * kChunk;
      vector_loop(start, min(start + kChunk, task(length)), lanes, divides(lanes, length),
                  [&](Expr first, const Lanes& active) {
                    position[axis] = first;
                    if (!short_last) return finish(task, stage, {position, active});
                    loop(task(shape.back()), [&](Expr last) {
                      finish(task, stage, {joined(position, {last}), active, axis});
                    });
                  });
    });
  });
}

}  // namespace ingot::codegen
