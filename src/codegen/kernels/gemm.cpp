// for each batch, block of rows and panel of columns:    shared between threads
//   for each slice of the depth:                         packed or widened now, if need be
//     for each tile of the block:                        summed in registers
//       after the last slice, the epilogue
//
// Each slice is summed from zero, which rounds less than one long sum. Slices are fixed at compile
// time, so a sum is the same however the rest is divided.
#include "codegen/kernels/gemm.h"

#include <algorithm>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"
#include "graph/fold.h"

namespace ingot::codegen {
namespace {

DType anchor_dtype(const graph::Stage& stage) {
  return std::ranges::find(stage.body.terms, graph::Term::Kind::kAnchor, &graph::Term::kind)->dtype;
}

class MatrixRows : public LeftRows {
 public:
  MatrixRows(Task& task, graph::Operand matrix)
      : task_(task), matrix_(std::move(matrix)), start_(task.input(matrix_.buffer)) {}

  void begin_block(const Exprs& batch, Expr /*first*/, Expr /*end*/) override {
    start_.set(task_.input(matrix_.buffer) + offset_of(task_, matrix_.access, batch));
  }

  void feed(Expr first, Expr begin, Expr end, RegisterTile& tile) override {
    const Dims& strides = matrix_.access.strides;
    const Expr row_stride = task_(strides[strides.size() - 2]);
    const Ptr corner = start_.get() + (first * row_stride + begin * task_(strides.back()));
    tile.multiply([&](int row) { return corner + row * row_stride; }, end - begin,
                  task_(strides.back()));
  }

 private:
  Task& task_;
  graph::Operand matrix_;
  PtrVar start_;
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
        dtype_(anchor_dtype(stage)),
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
        first_tile.set(tiles_.first_tile(task_, block));
        end_tile.set(tiles_.first_tile(task_, block + 1));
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

  Expr row_of(Expr tile) { return tiles_.first_row(task_, tile); }

  void multiply_block(const Block& block, Expr panel_index) {
    const Expr units = task_(units_);
    // An empty depth still takes one slice, which leaves the sums at zero.
    loop(0, sliced_ ? max(units, 1) : 1, tiling_.slice_units, [&](Expr begin) {
      const Expr end = sliced_ ? min(begin + tiling_.slice_units, units) : units;
      const Ptr panel = packing_ ? widened(packed_slice(block, panel_index, begin), end - begin)
                                 : pack_slice(block, begin, end);
      const PanelSlice slice(tiling_, panel, (end - begin) * gemm_.unit,
                             block.end_tile - block.first_tile);
      loop(block.first_tile, block.end_tile, 1, [&](Expr tile) {
        const Expr row = row_of(tile);
        const Expr rows = tiles_.rows(task_, tile);
        const Ptr sums =
            sliced_ ? sums_ + (row - row_of(block.first_tile)) * tiling_.width() : sums_;
        prefetch_tile(block, row);
        tiles_.for_height(rows, [&](int height) {
          RegisterTile registers(slice, height);
          left_->feed(row, begin, end, registers);
          when(begin > 0, [&] { registers.add_to(sums); }, [&] { registers.store(sums); });
        });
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

  Ptr slice_scratch() {
    return task_.scratch(gemm_.dtype,
                         min(units_, tiling_.slice_units) * gemm_.unit * tiling_.width());
  }

  Ptr widened(Ptr slice, Expr units) {
    if (slice.element() == gemm_.dtype) return slice;
    constexpr int kBytesAhead = 2048;
    const Ptr panel = slice_scratch();
    const Lanes lanes{tiling_.lanes};
    loop(0, units * (gemm_.unit * tiling_.width()), tiling_.width(), [&](Expr row) {
      ((slice + row).as(DType::kUInt8) + kBytesAhead).prefetch_to_level2();
      for (int j = 0; j < tiling_.width(); j += lanes.count) {
        (panel + (row + j)).store(convert((slice + (row + j)).load(lanes), gemm_.dtype), lanes);
      }
    });
    return panel;
  }

  Ptr pack_slice(const Block& block, Expr begin, Expr end) {
    const graph::Access& access = gemm_.right.access;
    const int lanes = tiling_.lanes;
    const Ptr panel = slice_scratch();
    const Expr columns = columns_in(block);
    loop((end - begin) * gemm_.unit, [&](Expr k) {
      const Exprs depth = unravel(task_, gemm_.depth, begin * gemm_.unit + k);
      const Ptr to = panel + k * tiling_.width();
      // Stale memory could hold subnormal numbers, which are slow to multiply.
      when(columns < tiling_.width(), [&] { to.store(0, {tiling_.width()}); });
      vector_loop(0, columns, lanes, divides(lanes, gemm_.n), [&](Expr j, const Lanes& active) {
        const Exprs position = joined(joined(block.batch, depth), {block.column + j});
        const Ptr from = task_.input(gemm_.right.buffer) + offset_of(task_, access, position);
        const Expr stored = load_strided(task_, from, access.strides.back(), active);
        (to + j).store(convert(stored, gemm_.dtype), {lanes});
      });
    });
    return panel;
  }

  Expr columns_in(const Block& block) {
    if (divides(tiling_.width(), gemm_.n)) return tiling_.width();
    return min(task_(gemm_.n) - block.column, tiling_.width());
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

  Task& task_;
  const graph::Stage& stage_;
  const Gemm& gemm_;
  const Tiling& tiling_;
  const std::optional<Packing>& packing_;
  DType dtype_;  // Of the sums in memory.
  RowTiles tiles_;
  Dim units_;
  bool sliced_;
  std::unique_ptr<LeftRows> left_;
  Ptr sums_;
};

}  // namespace

bool sums_bytes_as_floats(const graph::Stage& stage, DType dtype) {
  return anchor_dtype(stage) != dtype;
}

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
  const bool ready = packing && gemm.right.buffer->dtype == gemm.dtype;
  Tiling tiling =
      choose_tiling(context, gemm.dtype, gemm.m, product(gemm.depth), gemm.unit, gemm.n, ready);
  if (sums_bytes_as_floats(context.stage(), gemm.dtype)) {
    tiling.slice_units = std::min(tiling.slice_units, kExactDepth / gemm.unit);
  }
  if (packing) packing->width = tiling.width();

  const Dims items =
      joined(gemm.batch, {RowTiles(gemm.m, tiling).blocks(), ceil_div(gemm.n, tiling.width())});
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    GemmTask(task, context.stage(), gemm, tiling, packing).run(items, begin, end);
  });
}

}  // namespace ingot::codegen
