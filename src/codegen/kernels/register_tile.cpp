#include "codegen/kernels/register_tile.h"

#include <algorithm>

#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

// LLVM regroups the separate additions of pairs if it sees several, and runs out of registers.
int steps_per_turn(const Tiling& tiling) { return tiling.group == 2 ? 1 : 4; }

std::int64_t bytes_per_turn(const Tiling& tiling) {
  return static_cast<std::int64_t>(size_of(tiling.dtype)) * steps_per_turn(tiling) * tiling.width();
}

// One core reads memory a third faster in several streams than in one.
constexpr int kStreams = 8;

// A little more than its share, so that the streams do not all start a new page at once.
std::int64_t stream_bytes_per_turn(const Tiling& tiling) {
  return (bytes_per_turn(tiling) * 65 / 64 + kStreams - 1) / kStreams;
}

Expr add_product(const Tiling& tiling, Expr left, Expr right, Expr sums) {
  if (tiling.group == 4) return add_dot_of_quads(left, right, sums);
  if (tiling.group == 2) return add_dot_of_pairs(left, right, sums);
  return multiply_add(splat(left, tiling.lanes), right, sums);
}

}  // namespace

PanelSlice::PanelSlice(const Tiling& tiling, Ptr start, Expr depth, Expr tiles)
    : tiling_(tiling),
      start_(start),
      tiles_(tiles),
      stream_bytes_(depth * stream_bytes_per_turn(tiling) / steps_per_turn(tiling)),
      stream_step_((stream_bytes_per_turn(tiling) + tiles - 1) / tiles),
      ahead_((start + depth * tiling.width()).as(DType::kUInt8)) {}

void PanelSlice::prefetch() const {
  if (!tiling_.streams) return;
  const Ptr ahead = ahead_.get();
  const auto fetch = [&](int streams, int offset) {
    for (int i = 0; i < kStreams; i += kStreams / streams) {
      (ahead + offset + stream_bytes_ * i).prefetch_to_level2();
    }
  };
  // Many tiles are bound by their instructions, so they take no more than touch every line.
  const std::int64_t lines = bytes_per_turn(tiling_) / kCacheLine;
  const std::function<void(int)> from = [&](int streams) {
    const auto in_streams = [&] {
      fetch(streams, 0);
      ahead_.set(ahead + stream_step_ * (kStreams / streams));
    };
    if (streams < kStreams) {
      return when((tiles_ * streams >= lines) & (tiles_ > 1), in_streams,
                  [&] { from(2 * streams); });
    }
    in_streams();
    if (lines > kStreams) when(tiles_ == 1, [&] { fetch(kStreams, kCacheLine); });
  };
  from(lines > kStreams ? 2 : 1);
}

RegisterTile::RegisterTile(const PanelSlice& slice, int height)
    : slice_(slice),
      tiling_(slice.tiling()),
      height_(height),
      sums_(accumulators(height * tiling_.vectors, graph::Scalar{tiling_.dtype}, tiling_.lanes)),
      right_(slice.start()) {}

void RegisterTile::add_to(Ptr sums) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    const Ptr at = sums + i * tiling_.lanes;
    at.store(sums_[i].get() + at.load({tiling_.lanes}), {tiling_.lanes});
  }
}

void RegisterTile::store(Ptr sums) const {
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    (sums + i * tiling_.lanes).store(sums_[i].get(), {tiling_.lanes});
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
    const auto load = [&](int row) { return (rows[row] + k * stride).load(); };
    for_each_element(height_, tiling_.loads_ahead, load, [&](Expr element) {
      for (const Expr& column : columns) {
        sum->set(add_product(tiling_, element, column, sum->get()));
        ++sum;
      }
    });
  };
  const int steps = steps_per_turn(tiling_);
  const Expr unrolled = length - (length & (steps - 1));
  loop(0, unrolled, steps, [&](Expr k) {
    slice_.prefetch();
    for (int i = 0; i < steps; ++i) step(k + i);
  });
  if (steps > 1) loop(unrolled, length, 1, step);
  right_.set(right + length * tiling_.width());
}

void for_each_element(int rows, bool ahead, const std::function<Expr(int)>& load,
                      const std::function<void(Expr)>& use) {
  Exprs elements;
  for (int row = 0; row < rows; ++row) {
    while (std::ssize(elements) < std::min(row + (ahead ? 2 : 1), rows)) {
      elements.push_back(load(static_cast<int>(elements.size())));
    }
    use(elements[row]);
  }
}

}  // namespace ingot::codegen
