#include "codegen/kernels/gemm_tiling.h"

#include <algorithm>
#include <cmath>

namespace ingot::codegen {
namespace {

// Each row takes a general register for its address.
constexpr int kMaxRows = 8;
constexpr int kMaxVectors = 4;

int rows_that_fit(const Geometry& geometry, int vectors) {
  // Besides the sums: a row of the panel, a broadcast element, and a product if it is not fused.
  const int others = vectors + (geometry.fused_multiply_add ? 1 : 2);
  return std::min(kMaxRows, (geometry.vector_registers - others) / vectors);
}

// The share of the peak rate that does useful work.
double efficiency(int rows, int vectors, int lanes, const Dim& n) {
  const double columns = n.constant() ? std::max<double>(n.estimate(), 1) : 64;
  const double width = vectors * lanes;
  const double filled = columns / (std::ceil(columns / width) * width);
  const double loads_per_product = static_cast<double>(rows + vectors) / (rows * vectors);
  // Wider panels take more of the cache's bandwidth for each product.
  return filled / (1 + 0.2 * loads_per_product + 0.4 / rows);
}

}  // namespace

Tiling choose_tiling(const Gemm& gemm, const Geometry& geometry, int lanes, bool prepacked) {
  Tiling tiling{.lanes = lanes, .rows = rows_that_fit(geometry, 1), .vectors = 1};
  for (int vectors = 2; vectors <= kMaxVectors; ++vectors) {
    const int rows = rows_that_fit(geometry, vectors);
    if (efficiency(rows, vectors, lanes, gemm.n) >
        efficiency(tiling.rows, tiling.vectors, lanes, gemm.n)) {
      tiling.rows = rows;
      tiling.vectors = vectors;
    }
  }

  const auto element = static_cast<double>(size_of(gemm.right.buffer->dtype));
  const double cache = geometry.level2_bytes;
  const double depth = std::max(product(gemm.depth).estimate(), 1.0);
  tiling.streams = prepacked && depth * gemm.n.estimate() * element > cache / 2;

  // A quarter of the cache for this slice and as much for the next.
  const double unit_bytes = static_cast<double>(gemm.unit) * tiling.width() * element;
  const double most_units = std::max(std::floor(cache / 4 / unit_bytes), 1.0);
  const double units = std::ceil(depth / static_cast<double>(gemm.unit));
  const bool known_depth = product(gemm.depth).constant().has_value();
  tiling.slice_units =
      std::llround(known_depth ? std::ceil(units / std::ceil(units / most_units)) : most_units);

  // A tall block pays for fetching or packing a panel; where that is free, a short one writes
  // whole rows of the output sooner.
  const double fitting_rows = std::clamp(cache / 2 / (depth * element), 64.0, 256.0);
  const double rows = prepacked && !tiling.streams ? 24 : fitting_rows;
  tiling.block_tiles = std::llround(std::ceil(rows / tiling.rows));
  return tiling;
}

}  // namespace ingot::codegen
