#include "codegen/kernels/panels.h"

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/transpose.h"

namespace ingot::codegen {

Ptr Panels::slice(const Exprs& batch, Expr panel, Expr begin, Expr end) {
  if (packing_) return widened(stored_slice(batch, panel, begin), end - begin).as(tiling_.dtype);
  return is_stored_by_columns() ? pack_columns(batch, panel, begin, end)
                                : pack(batch, panel, begin, end);
}

Expr Panels::columns_in(Expr panel) {
  if (divides(tiling_.width(), gemm_.n)) return tiling_.width();
  return min(task_(gemm_.n) - panel * tiling_.width(), tiling_.width());
}

Ptr Panels::stored_slice(const Exprs& batch, Expr panel, Expr begin) {
  Expr matrix = 0;
  for (std::size_t axis = 0; axis < batch.size(); ++axis) {
    const std::int64_t extent = packing_.value().shape[axis];
    if (extent != 1) matrix = matrix * extent + batch[axis];
  }
  const Expr panels_before = matrix * task_(ceil_div(gemm_.n, tiling_.width())) + panel;
  const Expr row = panels_before * task_(ceil_div(product(gemm_.depth), tiling_.group)) + begin;
  return task_.input(gemm_.right.buffer, packing_) + row * (tiling_.width() * tiling_.group);
}

Ptr Panels::scratch() { return task_.scratch(tiling_.dtype, slice_depth_ * tiling_.width()); }

Ptr Panels::widened(Ptr slice, Expr rows) {
  const DType dtype = tiling_.factor_dtype();
  if (slice.element() == dtype) return slice;
  constexpr int kBytesAhead = 2048;
  const Ptr panel = scratch().as(dtype);
  const Lanes lanes{tiling_.lanes * tiling_.group};
  const int length = tiling_.width() * tiling_.group;
  loop(0, rows * length, length, [&](Expr row) {
    ((slice + row).as(DType::kUInt8) + kBytesAhead).prefetch_to_level2();
    for (int j = 0; j < length; j += lanes.count) {
      (panel + (row + j)).store(convert((slice + (row + j)).load(lanes), dtype), lanes);
    }
  });
  return panel;
}

Expr Panels::load(const Exprs& batch, Expr row, Expr column, const Lanes& active) {
  const graph::Access& access = gemm_.right.access;
  const auto element = [&](Expr k) {
    const Exprs position = joined(joined(batch, unravel(task_, gemm_.depth, k)), {column});
    const Ptr from = task_.input(gemm_.right.buffer) + offset_of(task_, access, position);
    return convert(load_strided(task_, from, access.strides.back(), active), tiling_.dtype);
  };
  if (tiling_.group == 1) return element(row);
  const Expr last = task_(product(gemm_.depth)) - 1;
  const int bits = 32 / tiling_.group;
  Expr word = convert(0, tiling_.dtype);
  for (int i = 0; i < tiling_.group; ++i) {
    const Expr k = row * tiling_.group + i;
    word = word | (select(k <= last, element(min(k, last)) & ((1 << bits) - 1), 0) << (i * bits));
  }
  return word;
}

Ptr Panels::pack(const Exprs& batch, Expr panel, Expr begin, Expr end) {
  const int lanes = tiling_.lanes;
  const Ptr slice = scratch();
  const Expr columns = columns_in(panel);
  loop(begin, end, 1, [&](Expr row) {
    const Ptr to = slice + (row - begin) * tiling_.width();
    // Stale memory could hold subnormal numbers, which are slow to multiply.
    when(columns < tiling_.width(), [&] { to.store(0, {tiling_.width()}); });
    vector_loop(0, columns, lanes, divides(lanes, gemm_.n), [&](Expr j, const Lanes& active) {
      (to + j).store(load(batch, row, panel * tiling_.width() + j, active), {lanes});
    });
  });
  return slice;
}

bool Panels::is_stored_by_columns() const {
  const Dims& strides = gemm_.right.access.strides;
  return gemm_.depth.size() == 1 && gemm_.right.buffer->dtype == tiling_.dtype &&
         tiling_.group == 1 && strides[strides.size() - 2] == 1 && strides.back() != 1 &&
         !always_at_most(gemm_.depth[0], tiling_.lanes / 2 - 1);
}

// Transposes squares in registers. A gather would take a cache line for each element, and where
// columns lie a power of two apart, all from one set.
Ptr Panels::pack_columns(const Exprs& batch, Expr panel, Expr begin, Expr end) {
  const int lanes = tiling_.lanes;
  const int width = tiling_.width();
  const graph::Access& access = gemm_.right.access;
  const Ptr slice = task_.scratch(tiling_.dtype, ceil_div(slice_depth_, lanes) * lanes * width);
  const Ptr corner =
      task_.input(gemm_.right.buffer) + offset_of(task_, access, joined(batch, {0, panel * width}));
  const Expr last = columns_in(panel) - 1;
  const bool exactly = divides(lanes, gemm_.depth[0]) && divides(lanes, slice_depth_);
  loop(0, width, lanes, [&](Expr j) {
    vector_loop(begin, end, lanes, exactly, [&](Expr row, const Lanes& active) {
      Exprs columns;
      for (int i = 0; i < lanes; ++i) {
        // The last column fills the rest of its panel.
        const Expr column = divides(width, gemm_.n) ? j + i : min(j + i, last);
        columns.push_back((corner + (column * task_(access.strides.back()) + row)).load(active));
      }
      const Exprs rows = interleaved(columns, lanes);
      const Ptr to = slice + ((row - begin) * width + j);
      for (int i = 0; i < lanes; ++i) (to + i * width).store(rows[i], {lanes});
    });
  });
  return slice;
}

}  // namespace ingot::codegen
