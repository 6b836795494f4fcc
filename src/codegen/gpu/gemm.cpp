// Matmul and convolution where no library will do: of integers, with odd strides, with filters that
// are not constant, or on an old GPU. A block computes one square of the result.
#include "codegen/functions.h"
#include "codegen/gpu/stages.h"
#include "codegen/gpu/taps.h"
#include "codegen/gpu/tiles.h"
#include "codegen/gpu/vectors.h"
#include "codegen/kernels/loops.h"
#include "graph/gpu_support.h"

namespace ingot::codegen::gpu {
namespace {

constexpr int kSide = 64;
constexpr int kDepth = 16;
constexpr int kThreads = kSide / kRowsPerThread * kThreadsAcross;
constexpr int kColumnsPerThread = kSide / kThreadsAcross;

struct Factor {
  /// As it is stored.
  std::function<Expr(const Exprs& batch, Expr row, Expr column)> element;
  bool by_columns;
};

struct Product {
  Dims batch;
  Dim m, n, depth;
  Factor left, right;
  /// The stage's position.
  std::function<Exprs(const Exprs& batch, Expr row, Expr column)> position;
};

Grid emit_product(Thread& thread, const graph::Stage& stage, const Product& product) {
  const DType dtype = anchor_dtype(stage);
  const Dims blocks =
      graph::joined(product.batch, {ceil_div(product.m, kSide), ceil_div(product.n, kSide)});
  const Exprs block = unravel(thread, blocks, thread.block());
  const Exprs batch(block.begin(), block.end() - 2);
  const Expr top = block.end()[-2] * kSide;
  const Expr first_column = block.back() * kSide;
  const Expr rows = thread(product.m) - top;
  const Expr columns = thread(product.n) - first_column;

  const Tile left = Tile::make(thread, dtype, kSide, kDepth);
  const Tile right = Tile::make(thread, dtype, kDepth, kSide);
  const auto source = [&](const Factor& factor, Expr row, Expr height, Expr column, Expr width) {
    return TileSource{height, width, {}, factor.by_columns, [=, &thread](Expr i, Expr j, auto) {
                        const Expr stored = factor.element(batch, row + i, column + j);
                        return apply(thread, graph::Fn::kCast, dtype, {stored});
                      }};
  };
  const auto sums =
      accumulators(kRowsPerThread, graph::Scalar::from_integer(dtype, 0), kColumnsPerThread);
  loop(0, thread(product.depth), kDepth, [&](Expr k) {
    const Expr rest = thread(product.depth) - k;
    fill(thread, kThreads, left, source(product.left, top, rows, k, rest));
    fill(thread, kThreads, right, source(product.right, k, rest, first_column, columns));
    thread.barrier();
    add_product(thread, left, 0, right, sums);
    thread.barrier();
  });

  // Through memory, so that the epilogue is emitted only once.
  const Ptr results = stack_array(dtype, std::int64_t{kRowsPerThread} * kColumnsPerThread);
  for (int row = 0; row < kRowsPerThread; ++row) {
    (results + row * kColumnsPerThread).store(sums[row].get(), {kColumnsPerThread});
  }
  loop(kRowsPerThread * kColumnsPerThread, [&](Expr index) {
    const Expr row = first_row(thread) + index / kColumnsPerThread;
    const Expr column = place_across(thread) * kColumnsPerThread + index % kColumnsPerThread;
    when((row < rows) & (column < columns), [&] {
      finish(thread, stage, {product.position(batch, top + row, first_column + column)},
             (results + index).load());
    });
  });
  return {graph::product(blocks), kThreads};
}

Factor matrix(Thread& thread, const graph::Operand& operand) {
  const auto element = [&thread, &operand](const Exprs& batch, Expr row, Expr column) {
    const Exprs position = joined(batch, {row, column});
    return (thread.input(operand.buffer) + offset_of(thread, operand.access, position)).load();
  };
  return {element, operand.access.strides.end()[-2] == 1};
}

}  // namespace

Grid emit_stage(Thread& thread, const graph::Stage& stage, const graph::MatMulAnchor& anchor) {
  const Dims& shape = stage.shape;
  return emit_product(thread, stage,
                      {.batch = {shape.begin(), shape.end() - 2},
                       .m = shape.end()[-2],
                       .n = shape.back(),
                       .depth = anchor.depth,
                       .left = matrix(thread, anchor.a),
                       .right = matrix(thread, anchor.b),
                       .position = [](const Exprs& batch, Expr row, Expr column) {
                         return joined(batch, {row, column});
                       }});
}

// The groups are the batch, the pixels the rows, and each tap's channels the depth.
Grid emit_stage(Thread& thread, const graph::Stage& stage, const graph::ConvAnchor& anchor) {
  const graph::Patches& patches = anchor.patches;
  const Dims pixels = graph::joined({patches.shape[0]}, patches.output);
  const Dim channels = floor_div(patches.shape.back(), stage.shape[1]);
  Dims depth;
  for (const graph::WindowAxis& axis : patches.window) depth.emplace_back(axis.size);
  depth.push_back(channels);

  const auto patch = [&](const Exprs& group, Expr row, Expr k) {
    const Exprs tap = unravel(thread, depth, k);
    Exprs position = unravel(thread, pixels, row);
    const Expr inside = move_to_tap(thread, patches, tap, position);
    position.push_back(group[0] * thread(channels) + tap.back());
    const graph::Access image{patches.x.access.offset, dense_strides(patches.shape)};
    const Var value{Expr(graph::Scalar::from_integer(patches.x.buffer->dtype, 0))};
    when(inside, [&] {
      value.set((thread.input(patches.x.buffer) + offset_of(thread, image, position)).load());
    });
    return value.get();
  };
  const auto weight = [&](const Exprs& group, Expr k, Expr filter) {
    const Exprs position = joined(joined(group, unravel(thread, depth, k)), {filter});
    return (thread.input(anchor.weights.buffer) +
            offset_of(thread, anchor.weights.access, position))
        .load();
  };
  return emit_product(thread, stage,
                      {.batch = {stage.shape[1]},
                       .m = stage.shape[0],
                       .n = stage.shape[2],
                       .depth = product(depth),
                       .left = {patch, false},
                       .right = {weight, anchor.weights.access.strides.back() != 1},
                       .position = [](const Exprs& group, Expr pixel, Expr filter) {
                         return Exprs{pixel, group[0], filter};
                       }});
}

}  // namespace ingot::codegen::gpu
