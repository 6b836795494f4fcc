// The matrix product behind both matmul and convolution. They differ only in where the rows of the
// left operand come from.
#pragma once

#include <memory>

#include "codegen/kernels/register_tile.h"

namespace ingot::codegen {

/// The left operand, for one task. Its depth is counted in units of Gemm::unit elements.
class LeftRows {
 public:
  virtual ~LeftRows() = default;
  /// Announces the rows [first, end) of one batch, which the following tiles lie in.
  virtual void begin_block(const Exprs& batch, Expr first, Expr end) = 0;
  /// Feeds units [begin, end) of the rows from `first` to `tile`.
  virtual void feed(Expr first, Expr begin, Expr end, RegisterTile& tile) = 0;
};

/// So many products of numbers from -255 to 255 add up in float32 without rounding.
inline constexpr std::int64_t kExactDepth = (1 << 24) / (255 * 255);

/// Whether a product whose left operand is of `dtype` sums such numbers into integers.
bool sums_bytes_as_floats(const graph::Stage& stage, DType dtype);

struct Gemm {
  /// That of the left operand. The right one is converted to it a slice at a time, and each slice's
  /// sums to the dtype of the stage's anchor. If that makes integers of floats, no slice is deeper
  /// than kExactDepth, and `unit` must not be.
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
  /// Where the rows are among the stage's axes. The columns are last, and the rest are the batch.
  std::size_t row_axis = 0;
};

void emit_gemm(StageContext& context, const Gemm& gemm);

/// The rows of a strided matrix over [batch..., m, depth].
std::unique_ptr<LeftRows> matrix_rows(Task& task, graph::Operand matrix);

/// How to pack `operand`, over `shape`, at compile time; nothing unless it is a constant.
std::optional<Packing> packing_for(const graph::Operand& operand, const Dims& shape,
                                   std::size_t batch_rank, std::int64_t width);

}  // namespace ingot::codegen
