// for each batch, block of rows and panel of columns:    shared between threads
//   for each slice of the depth:                         packed or widened now, if need be
//     for each tile of the block:                        summed in registers
//       after the last slice, the epilogue
//
// Each slice is summed from zero, which rounds less than one long sum. Slices are fixed at compile
// time, so a sum is the same however the rest is divided.
#include "codegen/kernels/gemm.h"

#include <algorithm>
#include <bit>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/panels.h"
#include "codegen/kernels/register_tile.h"
#include "graph/fold.h"
#include "graph/gpu_support.h"

namespace ingot::codegen {
namespace {

// How many steps of the depth one instruction takes.
int group_for(const StageContext& context, const Gemm& gemm) {
  if (gemm.dtype == anchor_dtype(context.stage())) return 1;
  const bool bytes = gemm.dtype == DType::kUInt8 && gemm.right.buffer->dtype == DType::kInt8;
  return bytes && context.geometry().dot_product_terms == 4 ? 4 : 2;
}

// The depth as tiles see it: `units` of `unit` rows of a panel each.
struct Depth {
  Dim units;
  std::int64_t unit;
  /// If not 0, the left operand's words are read where they lie, so many of its units at a time.
  int joined_units = 0;
};

Depth depth_for(const Gemm& gemm, int group) {
  const Dim elements = product(gemm.depth);
  if (group == 1) return {floor_div(elements, gemm.unit), gemm.unit};
  if (gemm.dense_depth && size_of(gemm.dtype) * group == sizeof(std::int32_t)) {
    if (gemm.unit % group == 0) return {floor_div(elements, gemm.unit), gemm.unit / group, 1};
    if (gemm.unit == 1 && divides(group, elements)) return {floor_div(elements, group), 1, group};
  }
  return {ceil_div(elements, group), 1};
}

class GemmTask {
 public:
  GemmTask(Task& task, const graph::Stage& stage, const Gemm& gemm, const Tiling& tiling,
           const Depth& depth, const std::optional<Packing>& packing)
      : task_(task),
        stage_(stage),
        gemm_(gemm),
        tiling_(tiling),
        depth_(depth),
        tiles_(gemm.m, tiling),
        sliced_(!always_at_most(depth.units, tiling.slice_units)),
        left_(gemm.left(task, tiling.block_rows())),
        right_(task, gemm, tiling, packing, min(depth.units, tiling.slice_units) * depth.unit),
        sums_(sliced_ ? task.scratch(tiling.dtype, tiling.block_rows() * tiling.width())
                      : stack_array(tiling.dtype, std::int64_t{tiling.rows} * tiling.width())) {
    if (depth.joined_units != 0) {
      left_ = words_in_place(std::move(left_), tiling.group, depth.joined_units);
    } else if (tiling.group > 1) {
      const Dim length = product(gemm.depth);
      left_ = rows_of_words(task, std::move(left_), tiling, length, floor_div(length, gemm.unit));
    }
  }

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
      multiply_block({batch, panel, first_tile.get(), end_tile.get()});
    });
  }

 private:
  struct Block {
    Exprs batch;
    Expr panel;
    Expr first_tile;
    Expr end_tile;
  };

  Expr row_of(Expr tile) { return tiles_.first_row(task_, tile); }

  void multiply_block(const Block& block) {
    const Expr units = task_(depth_.units);
    // An empty depth still takes one slice, which leaves the sums at zero.
    loop(0, sliced_ ? max(units, 1) : 1, tiling_.slice_units, [&](Expr begin) {
      const Expr end = sliced_ ? min(begin + tiling_.slice_units, units) : units;
      const Ptr panel =
          right_.slice(block.batch, block.panel, begin * depth_.unit, end * depth_.unit);
      const PanelSlice slice(tiling_, panel, (end - begin) * depth_.unit,
                             block.end_tile - block.first_tile);
      loop(block.first_tile, block.end_tile, 1, [&](Expr tile) {
        const Expr row = row_of(tile);
        const Expr rows = tiles_.rows(task_, tile);
        const Ptr sums =
            sliced_ ? sums_ + (row - row_of(block.first_tile)) * tiling_.width() : sums_;
        prefetch_tile(block, row);
        tiles_.for_height(rows, [&](int height) {
          RegisterTile registers(slice, height);
          left_->feed(row, begin, end, std::bind_front(&RegisterTile::multiply, &registers));
          when(begin > 0, [&] { registers.add_to(sums); }, [&] { registers.store(sums); });
        });
        when(sliced_ ? end == units : Expr(1), [&] { finish_tile(block, row, rows, sums); });
      });
    });
  }

  [[nodiscard]] Exprs position(const Block& block, Expr row, Expr column) const {
    Exprs result = joined(block.batch, {block.panel * tiling_.width() + column});
    result.insert(result.begin() + static_cast<std::ptrdiff_t>(gemm_.row_axis), row);
    return result;
  }

  // The rows of a tile lie too far apart for the processor to see them coming.
  void prefetch_tile(const Block& block, Expr row) {
    const auto line = static_cast<int>(kCacheLine / size_of(tiling_.dtype));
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
               (sums + (r * tiling_.width() + j)).load({active.count}));
      };
      if (divides(tiling_.width(), gemm_.n)) {
        // As one long vector, whose registers' chains of operations then overlap.
        const int span =
            std::has_single_bit(static_cast<unsigned>(tiling_.vectors)) ? tiling_.width() : lanes;
        for (int j = 0; j < tiling_.width(); j += span) finish_vector(j, {span});
      } else {
        vector_loop(0, right_.columns_in(block.panel), lanes, divides(lanes, gemm_.n),
                    finish_vector);
      }
    });
  }

  Task& task_;
  const graph::Stage& stage_;
  const Gemm& gemm_;
  const Tiling& tiling_;
  const Depth& depth_;
  RowTiles tiles_;
  bool sliced_;
  std::unique_ptr<LeftRows> left_;
  Panels right_;
  Ptr sums_;
};

}  // namespace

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
  const int group = group_for(context, gemm);
  const Depth depth = depth_for(gemm, group);
  const DType dtype = anchor_dtype(context.stage());
  const bool ready = packing && size_of(gemm.right.buffer->dtype) * group == size_of(dtype);
  const Tiling tiling = choose_tiling(context, dtype, gemm.m, depth.units * depth.unit, depth.unit,
                                      gemm.n, ready, group);
  if (packing) {
    packing->width = tiling.width();
    packing->group = group;
  }

  const Dims items =
      joined(gemm.batch, {RowTiles(gemm.m, tiling).blocks(), ceil_div(gemm.n, tiling.width())});
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    GemmTask(task, context.stage(), gemm, tiling, depth, packing).run(items, begin, end);
  });
}

}  // namespace ingot::codegen
