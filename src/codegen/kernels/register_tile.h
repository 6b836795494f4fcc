// The innermost loop of every matrix product.
#pragma once

#include "codegen/kernels/tiling.h"

namespace ingot::codegen {

/// `depth` rows of a packed panel, which `tiles` tiles will be multiplied by in turn. If the
/// operand streams, each of them fetches its share of what follows the slice in memory.
class PanelSlice {
 public:
  PanelSlice(const Tiling& tiling, Ptr start, Expr depth, Expr tiles);

  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] Ptr start() const { return start_; }
  /// Fetches the share of one turn of a tile's unrolled loop.
  void prefetch() const;

 private:
  const Tiling& tiling_;
  Ptr start_;
  Expr tiles_;
  Expr stream_bytes_;
  Expr stream_step_;
  PtrVar ahead_;
};

/// `height` rows of sums, each as wide as the panel. They start at zero.
class RegisterTile {
 public:
  RegisterTile(const PanelSlice& slice, int height);

  // In memory, the sums are dense.
  void add_to(Ptr sums) const;
  void store(Ptr sums) const;

  /// Adds the products of `length` elements of each row, `stride` apart, and the next `length`
  /// rows of the slice.
  void multiply(const std::function<Ptr(int row)>& row_start, Expr length, Expr stride);
  /// Takes the next rows from `right`, which the caller has computed from the slice.
  void read_from(Ptr right) const { right_.set(right); }

 private:
  const PanelSlice& slice_;
  const Tiling& tiling_;
  int height_;
  std::vector<Var> sums_;
  PtrVar right_;
};

/// Calls use(load(row)) for each row. With `ahead`, a row is loaded before the one above is used.
void for_each_element(int rows, bool ahead, const std::function<Expr(int)>& load,
                      const std::function<void(Expr)>& use);

}  // namespace ingot::codegen
