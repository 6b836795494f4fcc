// The right operand of a matrix product, in the form that register tiles read.
#pragma once

#include "codegen/kernels/gemm.h"

namespace ingot::codegen {

/// For one task. It borrows its arguments.
class Panels {
 public:
  /// With a `packing`, the operand is a constant that is stored in panels. `slice_depth` is the
  /// most rows that a slice has.
  Panels(Task& task, const Gemm& gemm, const Tiling& tiling, const std::optional<Packing>& packing,
         Dim slice_depth)
      : task_(task),
        gemm_(gemm),
        tiling_(tiling),
        packing_(packing),
        slice_depth_(std::move(slice_depth)) {}

  /// Rows [begin, end) of a panel, valid until the next call. A row is `tiling.width()` elements
  /// of `tiling.dtype`, and stands for `tiling.group` rows of the operand.
  Ptr slice(const Exprs& batch, Expr panel, Expr begin, Expr end);
  /// How many of the panel's columns the operand has.
  Expr columns_in(Expr panel);

 private:
  Ptr stored_slice(const Exprs& batch, Expr panel, Expr begin);
  Ptr widened(Ptr slice, Expr rows);
  Ptr pack(const Exprs& batch, Expr panel, Expr begin, Expr end);
  [[nodiscard]] bool is_stored_by_columns() const;
  Ptr pack_columns(const Exprs& batch, Expr panel, Expr begin, Expr end);
  Expr load(const Exprs& batch, Expr row, Expr column, const Lanes& active);
  Ptr scratch();

  Task& task_;
  const Gemm& gemm_;
  const Tiling& tiling_;
  const std::optional<Packing>& packing_;
  Dim slice_depth_;
};

}  // namespace ingot::codegen
