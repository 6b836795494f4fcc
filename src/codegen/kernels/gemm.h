// The matrix product behind both matmul and convolution. They differ only in where the rows of the
// left operand come from.
#pragma once

#include "codegen/kernels/left_rows.h"

namespace ingot::codegen {

struct Gemm {
  /// That of the left operand. It is the anchor's, or else both operands are integers that fit
  /// int16, summed in int32. The right one may be narrower, and is widened a slice at a time.
  DType dtype;
  Dims batch;
  Dim m;
  Dim n;
  Dims depth;
  std::int64_t unit = 1;
  /// Over [batch..., depth..., n].
  graph::Operand right;
  /// A block has at most `block_rows` rows.
  std::function<std::unique_ptr<LeftRows>(Task&, std::int64_t block_rows)> left;
  /// Whether the elements of a left unit, or if that is 1 of a row, follow one another in memory.
  bool dense_depth = true;
  /// Where the rows are among the stage's axes. The columns are last, and the rest are the batch.
  std::size_t row_axis = 0;
};

void emit_gemm(StageContext& context, const Gemm& gemm);

/// How to pack `operand`, over `shape`, at compile time; nothing unless it is a constant.
std::optional<Packing> packing_for(const graph::Operand& operand, const Dims& shape,
                                   std::size_t batch_rank, std::int64_t width);

}  // namespace ingot::codegen
