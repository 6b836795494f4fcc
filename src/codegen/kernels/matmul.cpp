#include "codegen/kernels/gemm.h"
#include "codegen/kernels/kernels.h"

namespace ingot::codegen {

void emit_stage(StageContext& context, const graph::MatMulAnchor& anchor) {
  const Dims& shape = context.stage().shape;
  const Gemm gemm{
      .dtype = anchor.a.buffer->dtype,
      .batch = {shape.begin(), shape.end() - 2},
      .m = shape[shape.size() - 2],
      .n = shape.back(),
      .depth = {anchor.depth},
      .right = anchor.b,
      .left = [&](Task& task, std::int64_t) { return matrix_rows(task, anchor.a); },
      .dense_depth = anchor.a.access.strides.back() == 1,
      .row_axis = shape.size() - 2,
  };
  emit_gemm(context, gemm);
}

}  // namespace ingot::codegen
