// Pooling and depthwise convolution. A thread takes a few channels of one pixel.
#include "codegen/functions.h"
#include "codegen/gpu/stages.h"
#include "codegen/gpu/taps.h"
#include "codegen/gpu/vectors.h"
#include "codegen/kernels/gemm.h"
#include "codegen/kernels/loops.h"
#include "graph/gpu_support.h"

namespace ingot::codegen::gpu {

using graph::Access;
using graph::Fn;

Grid emit_stage(Thread& thread, const graph::Stage& stage, const graph::ChannelwiseAnchor& anchor) {
  const graph::Patches& patches = anchor.patches;
  const DType dtype = anchor_dtype(stage);
  const std::size_t last = stage.shape.size() - 1;
  const Access image{patches.x.access.offset, dense_strides(patches.shape)};
  VectorWidth width(4, last, stage.shape.back());
  width.fit(stage).fit(image, patches.x.buffer->dtype);

  Dims extents = {1};  // As the image has its batch.
  std::vector<std::pair<Expr, Expr>> taps;
  for (const graph::WindowAxis& axis : patches.window) {
    extents.emplace_back(axis.size);
    taps.emplace_back(0, axis.size);
  }
  extents.push_back(stage.shape.back());
  std::optional<Packing> packing;
  Access filter;
  if (anchor.weights) {
    filter = {anchor.weights->access.offset, graph::joined({0}, anchor.weights->access.strides)};
    // Constants are stored afresh, with the channels side by side.
    if (product(extents) != 0) {
      packing = packing_for({anchor.weights->buffer, filter}, extents, 0, extents.back().offset());
    }
    if (packing) filter = Access::dense(extents);
    width.fit(filter, anchor.weights->buffer->dtype);
  }

  return for_each_vector(thread, stage.shape, width.lanes(), [&](const Span& span) {
    const auto load = [&](Ptr start, const Access& access, const Exprs& position) {
      const Expr stored = load_strided(thread, start + offset_of(thread, access, position),
                                       access.strides.back(), span.lanes);
      return apply(thread, Fn::kCast, dtype, {stored});
    };
    const Var total(splat(Expr(graph::identity_of(anchor.combine, dtype)), span.lanes.count));
    nested_loops(taps, [&](const Exprs& tap) {
      Exprs pixel = span.position;
      when(move_to_tap(thread, patches, tap, pixel), [&] {
        const Expr x = load(thread.input(patches.x.buffer), image, pixel);
        if (!anchor.weights) return total.set(combine(anchor.combine, total.get(), x));
        const Expr weight = load(thread.input(anchor.weights->buffer, packing), filter,
                                 joined(joined({0}, tap), {pixel.back()}));
        total.set(multiply_add(x, weight, total.get()));
      });
    });
    finish(thread, stage, span, total.get());
  });
}

}  // namespace ingot::codegen::gpu
