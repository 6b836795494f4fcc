// Where the rows of a matrix product's left operand come from.
#pragma once

#include <memory>

#include "codegen/kernels/tiling.h"

namespace ingot::codegen {

/// The left operand, for one task. Its depth is counted in units of Gemm::unit elements.
class LeftRows {
 public:
  /// Takes `length` more elements of each row, `stride` apart.
  using Reader =
      std::function<void(const std::function<Ptr(int row)>& row_start, Expr length, Expr stride)>;

  virtual ~LeftRows() = default;
  /// Announces the rows [first, end) of one batch, which the following tiles lie in.
  virtual void begin_block(const Exprs& batch, Expr first, Expr end) = 0;
  /// Gives `read` units [begin, end) of the rows from `first`, in order.
  virtual void feed(Expr first, Expr begin, Expr end, const Reader& read) = 0;
};

/// The rows of a strided matrix over [batch..., m, depth].
std::unique_ptr<LeftRows> matrix_rows(Task& task, graph::Operand matrix);

/// The `depth` narrow integers in the `units` of `source`, as int32 words of `tiling.group` each,
/// which are the units of the result. The rest of a row's last word is undefined.
std::unique_ptr<LeftRows> rows_of_words(Task& task, std::unique_ptr<LeftRows> source,
                                        const Tiling& tiling, const Dim& depth, const Dim& units);

/// Likewise without a copy, where `joined_units` of the source's units are dense and make whole
/// words. They are one unit of the result.
std::unique_ptr<LeftRows> words_in_place(std::unique_ptr<LeftRows> source, int group,
                                         int joined_units);

}  // namespace ingot::codegen
