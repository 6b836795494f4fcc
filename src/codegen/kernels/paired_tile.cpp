#include "codegen/kernels/paired_tile.h"

#include <algorithm>

#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

Expr repeated_pair(Expr pair, int lanes) {
  Exprs elements;
  for (int i = 0; i < lanes; ++i) elements.push_back(lane(pair, i % 2));
  return from_lanes(elements);
}

// The sum of each pair of lanes in `low`, and then in `high`.
Expr sums_of_pairs(Expr low, Expr high) {
  const auto every_other = [&](int first) {
    Exprs elements;
    for (const Expr& half : {low, high}) {
      for (int i = first; i < half.lanes(); i += 2) elements.push_back(lane(half, i));
    }
    return from_lanes(elements);
  };
  return every_other(0) + every_other(1);
}

}  // namespace

std::optional<Tiling> paired_tiling(const StageContext& context, std::int64_t depth,
                                    std::int64_t columns) {
  constexpr int kMostRows = 8;
  const int lanes = context.lanes(DType::kFloat32);
  // Narrower vectors load fast enough, and have few columns to spare.
  if (lanes < 16 || depth % 2 != 0 || columns > 2 * lanes || 2 * columns % lanes != 0) return {};
  const auto across = static_cast<int>(2 * columns / lanes);
  const int rows = (context.geometry().vector_registers - across - 1) / across;
  return Tiling{.dtype = DType::kFloat32,
                .lanes = lanes,
                .rows = std::min(rows, kMostRows),
                .vectors = (across + 1) / 2,
                .block_tiles = 1};
}

Exprs multiply_in_pairs(const Tiling& tiling, int height, const std::function<Ptr(int)>& left,
                        Ptr right, std::int64_t depth, std::int64_t columns) {
  const int lanes = tiling.lanes;
  const auto across = static_cast<int>(2 * columns / lanes);
  const std::vector<Var> totals = accumulators(height * across, graph::Scalar{tiling.dtype}, lanes);
  loop(0, depth, 2, [&](Expr k) {
    Exprs factors;
    for (int v = 0; v < across; ++v)
      factors.push_back((right + (k * columns + v * lanes)).load({lanes}));
    auto total = totals.begin();
    for (int row = 0; row < height; ++row) {
      const Expr pair = repeated_pair((left(row) + k).load({2}), lanes);
      for (const Expr& factor : factors) {
        total->set(multiply_add(pair, factor, total->get()));
        ++total;
      }
    }
  });
  Exprs sums;
  for (int first = 0; first < height * across; first += across) {
    for (int v = 0; v < across; v += 2) {
      sums.push_back(sums_of_pairs(totals[first + v].get(),
                                   totals[first + std::min(v + 1, across - 1)].get()));
    }
  }
  return sums;
}

}  // namespace ingot::codegen
