#include "codegen/kernels/tiling.h"

#include <algorithm>
#include <cmath>

namespace ingot::codegen {
namespace {

// Each row takes a general register for its address.
constexpr int kMaxRows = 8;
constexpr int kMaxVectors = 4;

int rows_that_fit(const Geometry& geometry, int group, int vectors) {
  // Besides the sums: a row of the panel, a broadcast element, a product if it is not fused, and
  // the next element if it is loaded ahead.
  const bool fused = group == 1 ? geometry.fused_multiply_add : group == 4;
  int others = vectors + (fused ? 1 : 2) + (geometry.source_order ? 1 : 0);
  // Without an instruction for pairs, each half of both operands takes a register.
  if (group == 2 && geometry.dot_product_terms == 1) others = 2 * (vectors + 2);
  return std::min(kMaxRows, (geometry.vector_registers - others) / vectors);
}

// The share of the peak rate that does useful work.
double efficiency(double rows, int vectors, int lanes, double columns) {
  // Two multipliers with a latency of four cycles need eight sums to stay busy.
  const double busy = std::min(rows * vectors / 8, 1.0);
  const double width = vectors * lanes;
  const double filled = columns / (std::ceil(columns / width) * width);
  const double loads_per_product = (rows + vectors) / (rows * vectors);
  // With 512-bit vectors, a cycle may have room for two products but only one load.
  const double fed = lanes < 16 ? 1 : std::min(0.5 / loads_per_product, 1.0);
  // Wider panels take more of the cache's bandwidth for each product.
  return busy * fed * filled / (1 + 0.2 * loads_per_product + 0.4 / rows);
}

double efficiency(int most_rows, int vectors, int lanes, const Dim& m, const Dim& n) {
  const auto rows = static_cast<double>(std::clamp<std::int64_t>(m.bounds().max, 1, most_rows));
  return efficiency(rows, vectors, lanes, n.constant() ? std::max<double>(n.estimate(), 1) : 64);
}

}  // namespace

Tiling tiling_for_row(const StageContext& context, const Dim& pixels, std::int64_t filters) {
  const int lanes = context.lanes(DType::kFloat32);
  Tiling best{.dtype = DType::kFloat32,
              .lanes = lanes,
              .block_tiles = 4,
              .loads_ahead = context.geometry().source_order};
  double best_rate = 0;
  for (int vectors = 1; vectors <= kMaxVectors; ++vectors) {
    const int most = rows_that_fit(context.geometry(), 1, vectors);
    const double length = pixels.constant() ? std::max(pixels.estimate(), 1.0) : most;
    const double rows = length / std::ceil(length / most);
    const double rate = efficiency(rows, vectors, lanes, static_cast<double>(filters));
    if (rate <= best_rate) continue;
    best_rate = rate;
    best.rows = most;
    best.vectors = vectors;
  }
  return best;
}

Tiling choose_tiling(const StageContext& context, DType dtype, const Dim& m, const Dim& depth,
                     std::int64_t unit, const Dim& n, bool prepacked, int group) {
  const Geometry& geometry = context.geometry();
  const int lanes = context.lanes(dtype);
  Tiling tiling{.dtype = dtype,
                .lanes = lanes,
                .rows = rows_that_fit(geometry, group, 1),
                .vectors = 1,
                .group = group,
                .loads_ahead = geometry.source_order && group == 1};
  for (int vectors = 2; vectors <= kMaxVectors; ++vectors) {
    const int rows = rows_that_fit(geometry, group, vectors);
    if (efficiency(rows, vectors, lanes, m, n) >
        efficiency(tiling.rows, tiling.vectors, lanes, m, n)) {
      tiling.rows = rows;
      tiling.vectors = vectors;
    }
  }

  const auto element = static_cast<double>(size_of(dtype));
  const double cache = geometry.level2_bytes;
  const double k = std::max(depth.estimate(), 1.0);
  tiling.streams = prepacked && k * n.estimate() * element > cache / 2;

  // A quarter of the cache for this slice and as much for the next; half that if the rows are long
  // too. One that the kernel packs is used at once, so it had better fit the level 1 cache.
  constexpr double kLevel1Bytes = 32 << 10;
  const bool is_deep = k * tiling.width() * element > cache / 4;
  const double slice_bytes = prepacked ? cache / (is_deep ? 8 : 4) : kLevel1Bytes / 2;
  const double unit_bytes = static_cast<double>(unit) * tiling.width() * element;
  const double most_units = std::max(std::floor(slice_bytes / unit_bytes), 1.0);
  const double units = std::ceil(k / static_cast<double>(unit));
  tiling.slice_units = std::llround(
      depth.constant() ? std::ceil(units / std::ceil(units / most_units)) : most_units);

  // A tall block pays for fetching or packing a panel; where that is free, a short one writes
  // whole rows of the output sooner.
  const double fitting_rows = std::clamp(cache / 2 / (k * element), 64.0, 256.0);
  const double rows = prepacked && !tiling.streams ? 24 : fitting_rows;
  tiling.block_tiles = std::llround(std::ceil(rows / tiling.rows));
  return tiling;
}

RowTiles::RowTiles(const Dim& m, const Tiling& tiling)
    : count_(ceil_div(m, tiling.rows)),
      blocks_(ceil_div(count_, tiling.block_tiles)),
      rows_(floor_div(m, max(count_, 1))),
      extra_(m - rows_ * count_),
      tallest_(tiling.rows) {
  if (rows_.bounds().max < tallest_) {
    tallest_ = static_cast<int>(rows_.bounds().max) + (extra_ == 0 ? 0 : 1);
  }
}

Expr RowTiles::first_tile(Task& task, Expr block) const {
  return block * task(count_) / task(blocks_);
}

Expr RowTiles::first_row(Task& task, Expr tile) const {
  return tile * task(rows_) + min(tile, task(extra_));
}

Expr RowTiles::rows(Task& task, Expr tile) const {
  return task(rows_) + convert(tile < task(extra_), DType::kInt64);
}

void RowTiles::for_height(Expr rows, const std::function<void(int)>& body) const {
  const std::int64_t shortest = std::max<std::int64_t>(rows_.bounds().min, 1);
  const std::function<void(int)> from = [&](int height) {
    if (height <= shortest) return body(height);
    when(rows == height, [&] { body(height); }, [&] { from(height - 1); });
  };
  from(std::max(tallest_, 1));
}

}  // namespace ingot::codegen
