// Operators that sample images on grids and in regions.
#include <array>

#include "core/fail.h"
#include "onnx/ops/iteration.h"
#include "onnx/ops/pixels.h"
#include "onnx/ops/selection.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

struct GridMethod {
  std::string_view mode;
  std::string_view padding;
  bool align_corners;
};

/// Mirrors whole positions at the edges of the outermost pixels, or at their centers.
Expr reflect(Expr position, const Dim& length, bool at_centers) {
  const Dim period = max(at_centers ? 2 * length - 2 : 2 * length, 1);
  const Expr phase = position - floor(position / period) * period;
  return min(phase, (at_centers ? period : period - 1) - phase);
}

Taps grid_taps(const GridMethod& method, Expr normalized, const Dim& length) {
  Expr coordinates = method.align_corners ? (normalized + 1) / 2 * (length - 1)
                                          : ((normalized + 1) * length - 1) / 2;
  // Nothing changes beyond the widest filter's reach, and infinity would leave no fraction.
  if (method.padding != "reflection") coordinates = clamp(coordinates, -3, length + 2);
  Taps taps = method.mode == "nearest"          ? nearest_taps(coordinates)
              : method.mode.ends_with("linear") ? linear_taps(coordinates)
                                                : cubic_taps(coordinates, -0.75);
  if (method.padding == "reflection") {
    taps.positions = reflect(taps.positions, length, method.align_corners);
  }
  if (method.padding != "zeros") taps.positions = clamp(taps.positions, 0, length - 1);
  return taps;
}

Outputs grid_sample(Node& node) {
  const GridMethod method{
      // Exporters mix up the names of opset 16 with the later ones.
      .mode = node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}),
      .padding = node.choice("padding_mode", {"zeros", "border", "reflection"}),
      .align_corners = node.flag("align_corners"),
  };
  const Expr x = node.ranked_input(0, 3);
  const int rank = x.rank() - 2;
  const Dims spatial = node.ranked_input(1, x.rank(), x.rank()).extents(1, rank + 1);
  const Dims points = joined({x.extent(0)}, spatial);
  const Expr grid = node.float_input(1)
                        .widened()
                        .expect_shape(joined(points, {rank}))
                        .reshape({x.extent(0), graph::product(spatial), rank});
  std::vector<Taps> axes;
  axes.reserve(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Expr normalized = grid.slice(2, rank - 1 - axis, 1).squeeze({2});
    axes.push_back(grid_taps(method, normalized, x.extent(axis + 2)));
  }
  const Expr taps = Pixels(x).read(axes);
  const Expr y = method.mode == "nearest" ? taps : over_taps(Fn::kAdd, taps);
  return channels_first(y.reshape(joined(points, {x.extent(1)}))).cast(node.input(0).dtype());
}

Outputs affine_grid(Node& node) {
  const Dims size = node.extents_input(1);
  if (size.size() != 4 && size.size() != 5) {
    fail(Code::kInvalidArgument, "'size' must have 4 or 5 elements, but has {}", size.size());
  }
  const int rank = static_cast<int>(size.size()) - 2;
  const Expr given = node.float_input(0, 3);
  node.builder().require({graph::equal(given.extent(0), size[0])},
                         "there are %d matrices for %d images", {given.extent(0), size[0]});
  const Expr theta = given.widened().expect_shape({given.extent(0), rank, rank + 1});
  const auto column = [&](int index) {
    Dims shape(rank + 2, 1);
    shape.front() = theta.extent(0);
    shape.back() = rank;
    return theta.slice(2, index, 1).reshape(shape);
  };
  const bool align_corners = node.flag("align_corners");
  Expr grid = column(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& length = size[axis + 2];
    const Expr coordinates = (node.iota(length) * 2 - (length - 1)).cast(theta.dtype()) /
                             (align_corners ? max(length - 1, 1) : length);
    grid = grid + column(rank - 1 - axis) * coordinates.placed_at(axis + 1, rank + 2);
  }
  return grid.cast(given.dtype());
}

/// Where regions lie on one axis of the image, and into how many bins they divide there.
struct Extent {
  Expr start;   ///< [regions]
  Expr length;  ///< [regions]
  std::int64_t bins;

  /// The numbers of the bins, as [1, rows, 1] for axis 0 and as [1, 1, columns] for axis 1.
  [[nodiscard]] Expr bin_numbers(int axis) const {
    return iota_beside(start, bins).cast(start.dtype()).placed_at(axis + 1, 3);
  }
  [[nodiscard]] Expr bin_length() const { return (length / bins).placed_at(0, 3); }
};

using Extents = std::array<Extent, 2>;

/// Pools one region after another, for when their size decides how many pixels a bin reads.
/// `pool` gives [1, rows, columns, channels].
Expr for_each_region(const Extents& extents, Expr images,
                     const std::function<Expr(const Extents&, Expr image)>& pool) {
  const auto body = [&](const Iteration& at) -> IterationResult {
    const auto pick = [&](Expr all) { return at.inside(all).take(0, at.number.flatten()); };
    Extents one = extents;
    for (Extent& extent : one) extent = {pick(extent.start), pick(extent.length), extent.bins};
    return {{pool(one, pick(images)).squeeze({0})}};
  };
  const Expr pooled = iterate(images.builder(), images.extent(0), {}, body).front();
  return pooled.expect_shape(joined({images.extent(0)}, pooled.extents(1, 4)));
}

Expr image_numbers(Expr numbers, Expr x) {
  const Expr whole = numbers.cast(DType::kInt64);
  require_all((whole >= 0) & (whole < x.extent(0)), "a region's batch index is out of range");
  return whole;
}

std::int64_t checked_count(std::string_view name, std::int64_t count, std::int64_t least) {
  if (count < least || count > kMaxWindowAttribute) {
    fail(Code::kInvalidArgument, "'{}' must be from {} to {}, but is {}", name, least,
         kMaxWindowAttribute, count);
  }
  return count;
}

/// A sample within a pixel of the image reads its edge, and one further out reads zero.
Taps align_taps(const Extent& extent, int axis, const Dim& samples, const Dim& length) {
  const Expr sample = iota_beside(extent.start, samples).cast(extent.start.dtype()).placed_at(0, 4);
  const Expr coordinates = extent.start.placed_at(0, 3) +
                           extent.bin_numbers(axis) * extent.bin_length() +
                           (sample + 0.5) * extent.bin_length() / samples;
  const Expr inside = (coordinates >= -1) & (coordinates <= length);
  const Taps taps = linear_taps(select(inside, clamp(coordinates, 0, length - 1), -2));
  const Dims shape = joined({2 * samples}, coordinates.extents(1, 4));
  return {taps.positions.reshape(shape), taps.weights.value().reshape(shape)};
}

Outputs roi_align(Node& node) {
  constexpr std::int64_t kTooMany = INGOT_MAX_EXTENT / 4;  // Fails for want of memory.
  node.ranked_input(0, 4, 4);
  const Expr x = node.float_input(0).widened();
  const Expr images = image_numbers(node.ranked_input(2, 1, 1), x);
  const bool average = node.choice("mode", {"avg", "max"}) == "avg";
  const bool half_pixel =
      node.opset() >= 16 && node.choice("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const std::int64_t ratio = checked_count("sampling_ratio", node.integer("sampling_ratio", 0), 0);
  const Expr corners = node.float_input(1).widened().expect_shape({images.extent(0), 4}) *
                           node.real("spatial_scale", 1) -
                       (half_pixel ? 0.5 : 0.0);
  const auto extent = [&](int column, std::string_view bins) -> Extent {
    const Expr start = corners.slice(1, column, 1).flatten();
    const Expr length = corners.slice(1, column + 2, 1).flatten() - start;
    return {start, half_pixel ? length : max(length, 1),
            checked_count(bins, node.integer(bins, 1), 1)};
  };
  const Extents extents = {extent(1, "output_height"), extent(0, "output_width")};

  const Pixels pixels(x);
  const auto pool = [&](const Extents& regions, Expr image) {
    std::vector<Taps> axes;
    Dim count = 1;
    for (const int axis : {0, 1}) {
      const Extent& region = regions.at(axis);
      const Dim samples =
          ratio > 0
              ? ratio
              : as_extent(select(region.length > 0, min(ceil(region.bin_length()), kTooMany), 0));
      axes.push_back(align_taps(region, axis, samples, x.extent(axis + 2)));
      count = count * samples;
    }
    const Expr taps = pixels.read(axes, image);
    if (average) return over_taps(Fn::kAdd, taps) / max(count, 1);
    return select(image.like(count).cast(DType::kBool), over_taps(Fn::kMax, taps), 0);
  };
  const Expr y = ratio > 0 ? pool(extents, images) : for_each_region(extents, images, pool);
  return channels_first(y).cast(node.input(0).dtype());
}

/// The pixels of each bin of one region. A shorter bin repeats its last, and an empty one is zero.
Taps bin_taps(const Extent& extent, int axis, const Dim& length) {
  const Expr bin = extent.bin_numbers(axis);
  const Expr first = clamp(floor(bin * extent.bin_length()) + extent.start, 0, length);
  const Expr end = clamp(ceil((bin + 1) * extent.bin_length()) + extent.start, 0, length);
  const Dim longest = as_extent(select(first < end, end - first, 1).reduce(Fn::kMax, {1, 2}));
  const Expr tap = iota_beside(first, longest).cast(first.dtype()).placed_at(0, 4);
  return {select(first < end, min(first + tap, end - 1), -1), {}};
}

Outputs max_roi_pool(Node& node) {
  node.ranked_input(0, 4, 4);
  const Expr x = node.float_input(0).widened();
  const Expr rois =
      node.float_input(1).widened().expect_shape({node.ranked_input(1, 2, 2).extent(0), 5});
  const auto bins = node.required<Integers>("pooled_shape");
  check_length("pooled_shape", bins.size(), 2);
  const Expr scaled = rois * node.real("spatial_scale", 1);
  // Halves go away from zero.
  const Expr corners = select(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5));
  const auto extent = [&](int column, std::int64_t count) -> Extent {
    const Expr start = corners.slice(1, column, 1).flatten();
    return {start, max(corners.slice(1, column + 2, 1).flatten() - start + 1, 1),
            checked_count("pooled_shape", count, 1)};
  };
  const Pixels pixels(x);
  const auto pool = [&](const Extents& region, Expr image) {
    return over_taps(Fn::kMax, pixels.read({bin_taps(region[0], 0, x.extent(2)),
                                            bin_taps(region[1], 1, x.extent(3))},
                                           image));
  };
  const Expr images = image_numbers(rois.slice(1, 0, 1).flatten(), x);
  return channels_first(for_each_region({extent(2, bins[0]), extent(1, bins[1])}, images, pool))
      .cast(node.input(0).dtype());
}

constexpr auto kOperators = std::to_array<Operator>({
    {"AffineGrid", affine_grid},
    {"GridSample", grid_sample},
    {"MaxRoiPool", max_roi_pool},
    {"RoiAlign", roi_align},
});

}  // namespace

Operators sampling_operators() { return kOperators; }

}  // namespace ingot::onnx
