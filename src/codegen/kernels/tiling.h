// How a matrix product is cut up. A tile's sums stay in registers; the right operand is read in
// panels of a tile's width; a block of rows and a slice of a panel stay in the level 2 cache.
#pragma once

#include <cstdint>

#include "codegen/kernel_context.h"

namespace ingot::codegen {

inline constexpr int kCacheLine = 64;

struct Tiling {
  DType dtype;  ///< Of the sums.
  int lanes;
  int rows;     ///< Of a tile, at most.
  int vectors;  ///< Across a tile.
  std::int64_t block_tiles;
  std::int64_t slice_units;
  /// Whether the right operand is too large to stay in cache, and is fetched a slice ahead.
  bool streams;
  /// If more than 1, an element of either operand is an int32 word of so many narrow integers that
  /// follow one another along the depth.
  int group = 1;
  bool loads_ahead = false;  ///< See for_each_element.

  [[nodiscard]] int width() const { return lanes * vectors; }
  [[nodiscard]] std::int64_t block_rows() const { return block_tiles * rows; }
  [[nodiscard]] DType factor_dtype() const {
    if (group == 1) return dtype;
    return group == 2 ? DType::kInt16 : DType::kInt8;
  }
};

/// For [m, depth] times [depth, n]. The depth can be sliced only between groups of `unit`.
Tiling choose_tiling(const StageContext& context, DType dtype, const Dim& m, const Dim& depth,
                     std::int64_t unit, const Dim& n, bool prepacked, int group = 1);

/// The float32 tile that does most useful work on a row of `pixels`, which is all that it can span.
Tiling tiling_for_row(const StageContext& context, const Dim& pixels, std::int64_t filters);

/// Rows dealt evenly into tiles, and tiles into blocks, so that none is too short to keep the
/// multipliers busy.
class RowTiles {
 public:
  RowTiles(const Dim& m, const Tiling& tiling);

  [[nodiscard]] const Dim& blocks() const { return blocks_; }
  // Each also takes the index after the last.
  [[nodiscard]] Expr first_tile(Task& task, Expr block) const;
  [[nodiscard]] Expr first_row(Task& task, Expr tile) const;

  [[nodiscard]] Expr rows(Task& task, Expr tile) const;
  /// Emits `body` for each height that a tile can have, and runs the one for `rows`.
  void for_height(Expr rows, const std::function<void(int)>& body) const;

 private:
  Dim count_;
  Dim blocks_;
  Dim rows_;  // In each tile, and one more in the first `extra_`.
  Dim extra_;
  int tallest_;
};

}  // namespace ingot::codegen
