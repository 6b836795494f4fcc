// The stages whose result depends on the order of their elements, and so run on one thread.
#include "codegen/functions.h"
#include "codegen/kernels/body.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const graph::ScatterAnchor& anchor) {
  const graph::Stage& stage = context.stage();
  context.parallel_for(min(product(stage.shape), 1), [&](Task& task, Expr, Expr) {
    for_each_position(task, stage.shape, 0, task(product(stage.shape)), [&](const Exprs& position) {
      Ptr place = task.output() + offset_of(task, stage.store, position);
      for (std::size_t i = 0; i < anchor.indices.size(); ++i) {
        const Expr index = evaluate(task, anchor.indices[i], {position});
        const graph::Lookup& lookup = anchor.lookups[i];
        place = place + checked_index(task, index, lookup, {}, anchor.source) * task(lookup.stride);
      }
      const Expr update = evaluate(task, stage.body, {position});
      place.store(anchor.combine
                      ? apply(task.host(), *anchor.combine, update.dtype(), {place.load(), update})
                      : update);
    });
  });
}

void emit_stage(StageContext& context, const graph::CompactAnchor& anchor) {
  const graph::Stage& stage = context.stage();
  context.parallel_for(1, [&](Task& task, Expr, Expr) {
    const Var found(0);
    loop(task(anchor.length), [&](Expr i) {
      // The count was taken earlier, from an input that its owner might have changed since.
      when(evaluate(task, anchor.mask, {{i}}) & (found.get() < task(stage.shape[0])), [&] {
        finish(task, stage, {{found.get()}}, i);
        found.set(found.get() + 1);
      });
    });
  });
}

}  // namespace ingot::codegen
