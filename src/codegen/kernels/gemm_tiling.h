#pragma once

#include <cstdint>

#include "codegen/kernels/gemm.h"

namespace ingot::codegen {

/// How a matrix product is cut up. A tile's sums stay in registers; the right operand is read in
/// panels of a tile's width; a block of rows and a slice of a panel stay in the level 2 cache.
struct Tiling {
  int lanes;
  int rows;     ///< Of a tile, at most.
  int vectors;  ///< Across a tile.
  std::int64_t block_tiles;
  std::int64_t slice_units;
  /// Whether the right operand is too large to stay in cache, and is fetched a slice ahead.
  bool streams;

  [[nodiscard]] int width() const { return lanes * vectors; }
};

Tiling choose_tiling(const Gemm& gemm, const Geometry& geometry, int lanes, bool prepacked);

}  // namespace ingot::codegen
