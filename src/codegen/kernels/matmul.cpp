#include "codegen/kernels/gemm.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const graph::MatMulAnchor& anchor) {
  const Dims& shape = context.stage().shape;
  emit_gemm(context,
            {
                .batch = {shape.begin(), shape.end() - 2},
                .m = shape[shape.size() - 2],
                .n = shape.back(),
                .depth = {anchor.depth},
                .right = anchor.b,
                .left = [&](Task& task, std::int64_t) { return matrix_rows(task, anchor.a); },
                .position = [](const Exprs& batch, Expr row,
                               Expr column) { return joined(batch, {row, column}); },
            });
}

}  // namespace ingot::codegen
