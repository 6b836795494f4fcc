#include "onnx/ops/pixels.h"

#include "onnx/ops/selection.h"

namespace ingot::onnx {
namespace {

Expr as_tap(Expr x) { return x.placed_at(1, x.rank() + 1); }

/// `first`, `first + 1`, ... along a new leading axis of `points`.
Expr steps(Expr points, int first, int count) {
  return (iota_beside(points, count) + first).cast(points.dtype()).placed_at(0, points.rank() + 1);
}

// Flat while it is padded, so that it is stored in this order whatever that of the images is.
Expr table_of(Expr images) {
  const Dim& count = images.extent(0);
  const Dim& channels = images.extent(1);
  const Dim pixels = graph::product(images.extents(2, images.rank()));
  return channels_last(images)
      .reshape({count, pixels * channels})
      .pad(1, 0, channels, 0)
      .reshape({count, pixels + 1, channels});
}

/// Applies `fn` to each tap of `a` with each of `b`.
Expr pairwise(Fn fn, Expr a, Expr b) {
  const Expr pairs =
      Expr::binary(fn, a.reshape(joined({a.extent(0), 1}, a.extents(1, a.rank()))), as_tap(b));
  return pairs.reshape(joined({a.extent(0) * b.extent(0)}, pairs.extents(2, pairs.rank())));
}

}  // namespace

Taps nearest_taps(Expr coordinates) { return {as_tap(coordinates.apply(Fn::kRound)), {}}; }

Taps linear_taps(Expr coordinates) {
  const Expr step = steps(coordinates, 0, 2);
  const Expr base = floor(as_tap(coordinates));
  const Expr fraction = as_tap(coordinates) - base;
  return {base + step, select(equal(step, 0), 1 - fraction, fraction)};
}

Taps cubic_taps(Expr coordinates, double a) {
  const Expr step = steps(coordinates, -1, 4);
  const Expr base = floor(as_tap(coordinates));
  const Expr distance = abs(as_tap(coordinates) - base - step);
  return {base + step, cubic_weight(distance, a)};
}

Expr cubic_weight(Expr distance, double a) {
  return select(distance <= 1, (distance * (a + 2) - (a + 3)) * distance * distance + 1,
                (((distance - 5) * distance + 8) * distance - 4) * a);
}

Pixels::Pixels(Expr images)
    : spatial_(images.extents(2, images.rank())), table_(table_of(images)) {}

Expr Pixels::read(const std::vector<Taps>& axes, std::optional<Expr> image) const {
  const Dim zero_pixel = graph::product(spatial_);
  const Dims strides = graph::dense_strides(spatial_);
  std::optional<Expr> offsets;
  std::optional<Expr> weights;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const Expr position = axes[axis].positions.cast(DType::kInt64);
    const Expr offset =
        select((position >= 0) & (position < spatial_[axis]), position * strides[axis], zero_pixel);
    offsets = offsets ? min(pairwise(Fn::kAdd, *offsets, offset), zero_pixel) : offset;
    if (const std::optional<Expr>& weight = axes[axis].weights) {
      weights = weights ? pairwise(Fn::kMul, *weights, *weight) : *weight;
    }
  }

  const Expr pixel = offsets.value();
  const int rank = pixel.rank() + 1;
  std::vector<Expr> indices = {pixel.placed_at(0, rank)};
  if (image) indices.insert(indices.begin(), image->placed_at(1, rank));
  graph::Builder& builder = pixel.builder();
  const Expr values(
      builder,
      builder.gather(table_.value(), {image ? graph::kIndexed : 1, graph::kIndexed, rank - 1},
                     values_of(indices), joined(pixel.shape(), {table_.extent(2)})));
  if (!weights) return values;
  const DType dtype = interpolation_dtype(values.dtype());
  return values.cast(dtype) * weights->cast(dtype).placed_at(0, rank);
}

DType interpolation_dtype(DType dtype) {
  return dtype == DType::kFloat32 || size_of(dtype) <= 2 ? DType::kFloat32 : DType::kFloat64;
}

}  // namespace ingot::onnx
