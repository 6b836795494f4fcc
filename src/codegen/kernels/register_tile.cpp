#include "codegen/kernels/register_tile.h"

#include <algorithm>

#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

constexpr int kUnroll = 4;

std::int64_t bytes_per_turn(const Tiling& tiling) {
  return kUnroll * tiling.width() * static_cast<std::int64_t>(size_of(tiling.dtype));
}

// Enough for a block of four tiles to touch every line. A shorter one is bound by memory anyway.
std::int64_t prefetches_per_turn(const Tiling& tiling) {
  const std::int64_t reach = std::min<std::int64_t>(tiling.block_tiles, 4) * kCacheLine;
  return (bytes_per_turn(tiling) + reach - 1) / reach;
}

}  // namespace

PanelSlice::PanelSlice(const Tiling& how, Ptr first, Expr depth, Expr tiles)
    : tiling(how),
      start(first),
      ahead((first + depth * how.width()).as(DType::kUInt8)),
      ahead_step((bytes_per_turn(how) / prefetches_per_turn(how) + tiles - 1) / tiles) {}

RegisterTile::RegisterTile(const PanelSlice& slice, int height)
    : slice_(slice),
      tiling_(slice.tiling),
      height_(height),
      sums_(accumulators(height * tiling_.vectors, graph::Scalar{tiling_.dtype}, tiling_.lanes)),
      right_(slice.start) {}

void RegisterTile::add_to(Ptr sums) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    const Ptr at = sums + i * tiling_.lanes;
    at.store(convert(sums_[i].get(), at.element()) + at.load({tiling_.lanes}), {tiling_.lanes});
  }
}

void RegisterTile::store(Ptr sums) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    (sums + i * tiling_.lanes).store(convert(sums_[i].get(), sums.element()), {tiling_.lanes});
  }
}

void RegisterTile::multiply(const std::function<Ptr(int)>& row_start, Expr length, Expr stride) {
  const int lanes = tiling_.lanes;
  const Ptr right = right_.get();
  std::vector<Ptr> rows;
  rows.reserve(height_);
  for (int row = 0; row < height_; ++row) rows.push_back(row_start(row));

  const auto step = [&](Expr k) {
    Exprs columns;
    for (int v = 0; v < tiling_.vectors; ++v) {
      columns.push_back((right + (k * tiling_.width() + v * lanes)).load({lanes}));
    }
    auto sum = sums_.begin();
    for (const Ptr& row : rows) {
      const Expr element = splat((row + k * stride).load(), lanes);
      for (const Expr& column : columns) {
        sum->set(multiply_add(element, column, sum->get()));
        ++sum;
      }
    }
  };
  const Expr unrolled = length - (length & (kUnroll - 1));
  loop(0, unrolled, kUnroll, [&](Expr k) {
    for (int i = 0; i < kUnroll; ++i) step(k + i);
    for (int i = 0; tiling_.streams && i < prefetches_per_turn(tiling_); ++i) {
      slice_.ahead.get().prefetch_to_level2();
      slice_.ahead.set(slice_.ahead.get() + slice_.ahead_step);
    }
  });
  loop(unrolled, length, 1, step);
  right_.set(right + length * tiling_.width());
}

}  // namespace ingot::codegen
