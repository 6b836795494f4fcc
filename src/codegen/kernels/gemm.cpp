// for each batch, block of rows and panel of columns:    shared between threads
//   for each slice of the depth:                         packed now, unless it is a constant
//     for each tile of the block:                        summed in registers
//       after the last slice, the epilogue
//
// Each sum runs over the depth in order, so it is the same however the rest is divided.
#include "codegen/kernels/gemm.h"

#include "codegen/kernels/body.h"
#include "codegen/kernels/gemm_tiling.h"
#include "codegen/kernels/loops.h"
#include "graph/fold.h"

namespace ingot::codegen {
namespace {

constexpr int kCacheLine = 64;

class MatrixRows : public LeftRows {
 public:
  MatrixRows(Task& task, graph::Operand matrix)
      : task_(task), matrix_(std::move(matrix)), start_(task.input(matrix_.buffer)) {}

  void begin_block(const Exprs& batch, Expr /*first*/, Expr /*end*/) override {
    start_.set(task_.input(matrix_.buffer) + offset_of(task_, matrix_.access, batch));
  }

  void feed(Expr first, int count, Expr begin, Expr end, const Run& run) override {
    const Dims& strides = matrix_.access.strides;
    const Expr row_stride = task_(strides[strides.size() - 2]);
    const Ptr corner = start_.get() + (first * row_stride + begin * task_(strides.back()));
    std::vector<Ptr> rows;
    for (int row = 0; row < count; ++row) rows.push_back(corner + row * row_stride);
    run(rows, end - begin, strides.back());
  }

 private:
  Task& task_;
  graph::Operand matrix_;
  PtrVar start_;
};

// Rows are dealt out evenly, so that no tile is too short to keep the multipliers busy.
struct RowTiles {
  Dim count;
  Dim blocks;
  Dim rows;  // In each tile, and one more in the first `extra`.
  Dim extra;

  RowTiles(const Dim& m, const Tiling& tiling)
      : count(ceil_div(m, tiling.rows)),
        blocks(ceil_div(count, tiling.block_tiles)),
        rows(floor_div(m, max(count, 1))),
        extra(m - rows * count) {}
};

class GemmTask {
 public:
  GemmTask(Task& task, const graph::Stage& stage, const Gemm& gemm, const Tiling& tiling,
           const std::optional<Packing>& packing)
      : task_(task),
        stage_(stage),
        gemm_(gemm),
        tiling_(tiling),
        packing_(packing),
        dtype_(gemm.right.buffer->dtype),
        tiles_(gemm.m, tiling),
        units_(floor_div(product(gemm.depth), gemm.unit)),
        sliced_(!always_at_most(units_, tiling.slice_units)),
        left_(gemm.left(task, tiling.block_tiles * tiling.rows)),
        sums_(sliced_ ? task.scratch(dtype_, tiling.block_tiles * tiling.rows * tiling.width())
                      : stack_array(dtype_, std::int64_t{tiling.rows} * tiling.width())) {}

  void run(const Dims& items, Expr begin, Expr end) {
    const Var first_tile(0);
    const Var end_tile(0);
    const Var starting(convert(1, DType::kBool));
    for_each_position(task_, items, begin, end, [&](const Exprs& item) {
      const Exprs batch(item.begin(), item.end() - 2);
      const Expr block = item[batch.size()];
      const Expr panel = item.back();
      when(starting.get() | (panel == 0), [&] {
        first_tile.set(block * task_(tiles_.count) / task_(tiles_.blocks));
        end_tile.set((block + 1) * task_(tiles_.count) / task_(tiles_.blocks));
        left_->begin_block(batch, row_of(first_tile.get()), row_of(end_tile.get()));
        starting.set(0);
      });
      multiply_block({batch, panel * tiling_.width(), first_tile.get(), end_tile.get()}, panel);
    });
  }

 private:
  struct Block {
    Exprs batch;
    Expr column;
    Expr first_tile;
    Expr end_tile;
  };

  struct Slice {
    Expr begin;  // In units.
    Expr end;
    Ptr panel;
    PtrVar ahead;  // What to prefetch next.
    Expr ahead_step;
  };

  Expr row_of(Expr tile) { return tile * task_(tiles_.rows) + min(tile, task_(tiles_.extra)); }

  [[nodiscard]] std::int64_t bytes_per_step() const {
    return tiling_.width() * static_cast<std::int64_t>(size_of(dtype_));
  }

  void multiply_block(const Block& block, Expr panel_index) {
    const Expr units = task_(units_);
    // An empty depth still takes one slice, which leaves the sums at zero.
    loop(0, sliced_ ? max(units, 1) : 1, tiling_.slice_units, [&](Expr begin) {
      const Expr end = sliced_ ? min(begin + tiling_.slice_units, units) : units;
      const Ptr panel =
          packing_ ? packed_slice(block, panel_index, begin) : pack_slice(block, begin, end);
      // Each tile fetches its share of the slice that comes next in memory.
      const Ptr next = panel + (end - begin) * (gemm_.unit * tiling_.width());
      const Slice slice{
          begin, end, panel, PtrVar(next.as(DType::kUInt8)),
          kUnroll * bytes_per_step() / prefetches() / (block.end_tile - block.first_tile)};
      loop(block.first_tile, block.end_tile, 1, [&](Expr tile) {
        const Expr row = row_of(tile);
        const Expr rows = task_(tiles_.rows) + convert(tile < task_(tiles_.extra), DType::kInt64);
        const Ptr sums =
            sliced_ ? sums_ + (row - row_of(block.first_tile)) * tiling_.width() : sums_;
        prefetch_tile(block, row);
        multiply_any_tile(slice, row, rows, sums, tiling_.rows);
        when(sliced_ ? end == units : Expr(1), [&] { finish_tile(block, row, rows, sums); });
      });
    });
  }

  Ptr packed_slice(const Block& block, Expr panel_index, Expr begin) {
    const Dim panel_size = product(gemm_.depth) * tiling_.width();
    Expr matrix = 0;
    for (std::size_t axis = 0; axis < block.batch.size(); ++axis) {
      const std::int64_t extent = packing_->shape[axis];
      if (extent != 1) matrix = matrix * extent + block.batch[axis];
    }
    const Expr panel = matrix * task_(ceil_div(gemm_.n, tiling_.width())) + panel_index;
    return task_.input(gemm_.right.buffer, packing_) +
           (panel * task_(panel_size) + begin * (gemm_.unit * tiling_.width()));
  }

  Ptr pack_slice(const Block& block, Expr begin, Expr end) {
    const graph::Access& access = gemm_.right.access;
    const int lanes = tiling_.lanes;
    const Ptr panel =
        task_.scratch(dtype_, min(units_, tiling_.slice_units) * gemm_.unit * tiling_.width());
    const Expr columns = columns_in(block);
    loop((end - begin) * gemm_.unit, [&](Expr k) {
      const Exprs depth = unravel(task_, gemm_.depth, begin * gemm_.unit + k);
      const Ptr to = panel + k * tiling_.width();
      // Stale memory could hold subnormal numbers, which are slow to multiply.
      when(columns < tiling_.width(), [&] { to.store(0, {tiling_.width()}); });
      vector_loop(0, columns, lanes, divides(lanes, gemm_.n), [&](Expr j, const Lanes& active) {
        const Exprs position = joined(joined(block.batch, depth), {block.column + j});
        const Ptr from = task_.input(gemm_.right.buffer) + offset_of(task_, access, position);
        (to + j).store(load_strided(task_, from, access.strides.back(), active), {lanes});
      });
    });
    return panel;
  }

  Expr columns_in(const Block& block) {
    if (divides(tiling_.width(), gemm_.n)) return tiling_.width();
    return min(task_(gemm_.n) - block.column, tiling_.width());
  }

  // Branches to the code for a tile of `rows`, which is at most `count`.
  void multiply_any_tile(const Slice& slice, Expr row, Expr rows, Ptr sums, int count) {
    const graph::Bounds possible = tiles_.rows.bounds();
    if (count > 1 && count - (tiles_.extra == 0 ? 0 : 1) > possible.max) {
      return multiply_any_tile(slice, row, rows, sums, count - 1);
    }
    when(
        count <= std::max<std::int64_t>(possible.min, 1) ? Expr(1) : rows == count,
        [&] { multiply_tile(slice, row, count, sums); },
        [&] { multiply_any_tile(slice, row, rows, sums, count - 1); });
  }

  void multiply_tile(const Slice& slice, Expr row, int count, Ptr sums) {
    const Lanes lanes{tiling_.lanes};
    const int vectors = tiling_.vectors;
    std::vector<Var> tile;
    for (int i = 0; i < count * vectors; ++i)
      tile.emplace_back(splat(convert(0, dtype_), lanes.count));
    when(slice.begin > 0, [&] {
      for (int i = 0; i < count * vectors; ++i) tile[i].set((sums + i * lanes.count).load(lanes));
    });

    const PtrVar panel(slice.panel);
    left_->feed(
        row, count, slice.begin, slice.end,
        [&](const std::vector<Ptr>& rows, Expr length, const Dim& stride) {
          const Ptr right = panel.get();
          const auto step = [&](Expr k) {
            Exprs columns;
            for (int v = 0; v < vectors; ++v) {
              columns.push_back((right + (k * tiling_.width() + v * lanes.count)).load(lanes));
            }
            for (int r = 0; r < count; ++r) {
              const Expr element = splat((rows[r] + k * task_(stride)).load(), lanes.count);
              for (int v = 0; v < vectors; ++v) {
                const Var& sum = tile[r * vectors + v];
                sum.set(multiply_add(element, columns[v], sum.get()));
              }
            }
          };
          const Expr unrolled = length - (length & (kUnroll - 1));
          loop(0, unrolled, kUnroll, [&](Expr k) {
            for (int i = 0; i < kUnroll; ++i) step(k + i);
            if (tiling_.streams) prefetch(slice);
          });
          loop(unrolled, length, 1, step);
          panel.set(right + length * tiling_.width());
        });
    for (int i = 0; i < count * vectors; ++i) (sums + i * lanes.count).store(tile[i].get(), lanes);
  }

  // For each turn of the unrolled loop: enough for a block of four tiles to touch every line.
  [[nodiscard]] std::int64_t prefetches() const {
    return (bytes_per_step() + kCacheLine - 1) / kCacheLine;
  }

  void prefetch(const Slice& slice) const {
    for (int i = 0; i < prefetches(); ++i) {
      slice.ahead.get().prefetch_to_level2();
      slice.ahead.set(slice.ahead.get() + slice.ahead_step);
    }
  }

  [[nodiscard]] Exprs position(const Block& block, Expr row, Expr column) const {
    Exprs result = joined(block.batch, {block.column + column});
    result.insert(result.begin() + static_cast<std::ptrdiff_t>(gemm_.row_axis), row);
    return result;
  }

  // The rows of a tile lie too far apart for the processor to see them coming.
  void prefetch_tile(const Block& block, Expr row) {
    const auto line = static_cast<int>(kCacheLine / size_of(dtype_));
    for (int r = 0; r < tiling_.rows; ++r) {
      for (int j = 0; j < tiling_.width(); j += line) {
        prefetch_finish(task_, stage_, position(block, row + r, j), gemm_.row_axis);
      }
    }
  }

  void finish_tile(const Block& block, Expr row, Expr rows, Ptr sums) {
    const int lanes = tiling_.lanes;
    loop(rows, [&](Expr r) {
      const auto finish_vector = [&](Expr j, const Lanes& active) {
        finish(task_, stage_, {position(block, row + r, j), active},
               (sums + (r * tiling_.width() + j)).load({lanes}));
      };
      if (divides(tiling_.width(), gemm_.n)) {
        for (int v = 0; v < tiling_.vectors; ++v) finish_vector(v * lanes, {lanes});
      } else {
        vector_loop(0, columns_in(block), lanes, divides(lanes, gemm_.n), finish_vector);
      }
    });
  }

  static constexpr int kUnroll = 4;

  Task& task_;
  const graph::Stage& stage_;
  const Gemm& gemm_;
  const Tiling& tiling_;
  const std::optional<Packing>& packing_;
  DType dtype_;
  RowTiles tiles_;
  Dim units_;
  bool sliced_;
  std::unique_ptr<LeftRows> left_;
  Ptr sums_;
};

}  // namespace

std::unique_ptr<LeftRows> matrix_rows(Task& task, graph::Operand matrix) {
  return std::make_unique<MatrixRows>(task, std::move(matrix));
}

std::optional<Packing> packing_for(const graph::Operand& operand, const Dims& shape,
                                   std::size_t batch_rank, std::int64_t width) {
  Dims distinct = shape;
  for (std::size_t axis = 0; axis < batch_rank; ++axis) {
    if (operand.access.strides[axis] == 0) distinct[axis] = 1;
  }
  const auto extents = constant_shape(distinct);
  const auto strides = constant_shape(operand.access.strides);
  const auto offset = operand.access.offset.constant();
  if (graph::known_tensor(operand.buffer) == nullptr || !extents || !strides || !offset) return {};
  return Packing{*extents, *strides, *offset, batch_rank, width};
}

void emit_gemm(StageContext& context, const Gemm& gemm) {
  const Dims right_shape = joined(joined(gemm.batch, gemm.depth), {gemm.n});
  auto packing = packing_for(gemm.right, right_shape, gemm.batch.size(), 1);
  const int lanes = context.lanes(gemm.right.buffer->dtype);
  const Tiling tiling = choose_tiling(gemm, context.geometry(), lanes, packing.has_value());
  if (packing) packing->width = tiling.width();

  const Dims items =
      joined(gemm.batch, {RowTiles(gemm.m, tiling).blocks, ceil_div(gemm.n, tiling.width())});
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    GemmTask(task, context.stage(), gemm, tiling, packing).run(items, begin, end);
  });
}

}  // namespace ingot::codegen
