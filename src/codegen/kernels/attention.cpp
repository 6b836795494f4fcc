#include "codegen/kernels/attention_head.h"
#include "codegen/kernels/kernels.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const graph::AttentionAnchor& anchor) {
  // Packing the keys and values takes about as long as so many rows do.
  constexpr std::int64_t kFewRows = 4;
  const Dim& rows = context.stage().shape.end()[-2];
  const Block by_rows = [&] { emit_attention_by_rows(context); };
  const Block in_tiles = [&] { emit_attention_in_tiles(context, anchor); };
  when(context.evaluate(rows) <= kFewRows, by_rows, in_tiles);
}

}  // namespace ingot::codegen
