// Resize and Upsample. Coordinates are float32, as in other runtimes:
// where one falls exactly between two elements, the precision decides which is nearest.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/fail.h"
#include "onnx/ops/pixels.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

struct Method {
  std::string_view mode;
  std::string_view transform = "asymmetric";
  /// Empty for the rule of opset 10 and before: down when enlarging, and up when shrinking.
  std::string_view rounding;
  double cubic_a = 0;
  bool exclude_outside = false;
  double extrapolation = 0;
  bool antialias = false;
};

struct ResizedAxis {
  int axis;
  Dim extent;
  Expr scale;
  std::optional<std::int64_t> whole_scale;
  std::optional<Expr> region;  ///< The start and the end of the crop, as fractions.
};

Expr element(Expr vector, int index) { return vector.slice(0, index, 1).scalar(); }

Expr as_real(Node& node, const Dim& value) { return node.scalar(DType::kFloat32, 0).like(value); }

/// For each output position, where it lies on the input's axis.
Expr source_coordinates(Node& node, const Method& method, const ResizedAxis& to, const Dim& from) {
  const Expr position = node.iota(to.extent).cast(DType::kFloat32);
  const Expr length = as_real(node, to.extent);
  if (method.transform == "asymmetric") return position / to.scale;
  if (method.transform == "align_corners") return position * (from - 1) / max(length - 1, 1);
  if (method.transform == "tf_half_pixel_for_nn") return (position + 0.5) / to.scale;
  if (method.transform == "tf_crop_and_resize") {
    const Expr start = element(*to.region, 0);
    const Expr end = element(*to.region, 1);
    return select(length > 1,
                  start * (from - 1) + position * (end - start) * (from - 1) / (length - 1),
                  (start + end) * 0.5 * (from - 1));
  }
  const Expr centered = (position + 0.5) / to.scale - 0.5;
  if (method.transform == "pytorch_half_pixel") return select(length > 1, centered, 0);
  if (method.transform == "half_pixel_symmetric") {
    return centered + as_real(node, from) * 0.5 * (1 - length / (to.scale * from));
  }
  return centered;
}

Expr nearest(const Method& method, Expr coordinate, Expr scale) {
  if (method.rounding == "floor") return floor(coordinate);
  if (method.rounding == "ceil") return ceil(coordinate);
  if (method.rounding == "round_prefer_floor") return ceil(coordinate - 0.5);
  if (method.rounding == "round_prefer_ceil") return floor(coordinate + 0.5);
  return select(scale < 1, ceil(coordinate), floor(coordinate));
}

/// Whether enlarging by a whole factor just repeats each element.
bool repeats_elements(const Method& method) {
  if (method.mode != "nearest") return false;
  if (method.transform == "asymmetric")
    return method.rounding == "floor" || method.rounding.empty();
  return (method.transform == "half_pixel" || method.transform == "pytorch_half_pixel") &&
         method.rounding.starts_with("round");
}

Expr clamped_index(Expr position, const Dim& extent) {
  return clamp(position.cast(DType::kInt64), 0, extent - 1);
}

/// Both are [taps, outputs].
struct Filter {
  Expr indices;
  Expr weights;
};

/// With antialiasing, the filter is stretched to cover all the elements under an output.
Filter filter_for(Node& node, const Method& method, Expr x, const ResizedAxis& to,
                  Expr coordinate) {
  const int axis = to.axis;
  const int radius = method.mode == "cubic" ? 2 : 1;
  const Expr shrink = method.antialias && !to.whole_scale
                          ? select((to.scale < 1) & (as_real(node, to.extent) > 0), to.scale, 1)
                          : coordinate.like(1);
  const Dim reach = node.read_extent(ceil(radius / shrink));
  const Expr tap = (node.iota(2 * reach) - (reach - 1)).cast(DType::kFloat32).placed_at(0, 2);
  const Expr position = floor(coordinate) + tap;
  const Expr distance = abs(position - coordinate) * shrink;
  Expr weight = method.mode == "linear" ? 1 - distance : cubic_weight(distance, method.cubic_a);
  Expr counts = distance < radius;
  if (method.exclude_outside) counts = counts & (position >= 0) & (position < x.extent(axis));
  weight = select(counts, weight, 0).cast(x.dtype());
  if (method.antialias || method.exclude_outside) weight = weight / weight.sum({0});
  return {clamped_index(position, x.extent(axis)), weight};
}

/// An infinity must not reach the positions that give it no weight.
Expr weighted(Expr x, Expr weight) { return select(equal(weight, 0), 0, x * weight); }

Expr interpolate(Expr x, int axis, const Filter& filter) {
  return weighted(x.take(axis, filter.indices), filter.weights.placed_at(axis, x.rank() + 1))
      .sum({axis})
      .squeeze({axis});
}

/// `x` at `indices`, each a vector for one of `axes`, which are in order.
Expr take_along(Node& node, Expr x, const std::vector<ResizedAxis>& axes,
                std::vector<Expr> indices) {
  Dims shape = x.shape();
  Axes followed = axis_range(0, x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    shape[axes[i].axis] = axes[i].extent;
    followed[axes[i].axis] = graph::kIndexed;
    indices[i] = indices[i].placed_at(axes[i].axis, x.rank());
  }
  return node.wrap(node.builder().gather(x.value(), followed, values_of(indices), shape));
}

Expr nearest_indices(Node& node, const Method& method, const ResizedAxis& to, const Dim& from) {
  if (to.whole_scale && repeats_elements(method)) return node.iota(to.extent) / *to.whole_scale;
  const Expr coordinate = source_coordinates(node, method, to, from);
  return clamped_index(nearest(method, coordinate, to.scale), from);
}

Expr take_nearest(Node& node, const Method& method, Expr x, const std::vector<ResizedAxis>& axes) {
  std::vector<Expr> indices;
  indices.reserve(axes.size());
  for (const ResizedAxis& to : axes) {
    indices.push_back(nearest_indices(node, method, to, x.extent(to.axis)));
  }
  return take_along(node, x, axes, std::move(indices));
}

Expr interpolate_corners(Node& node, const Method& method, Expr x,
                         const std::vector<ResizedAxis>& axes) {
  std::vector<std::array<Filter, 2>> taps;
  taps.reserve(axes.size());
  for (const ResizedAxis& to : axes) {
    const Filter filter =
        filter_for(node, method, x, to, source_coordinates(node, method, to, x.extent(to.axis)));
    const auto tap = [&](int index) {
      const auto row = [&](Expr table) { return table.slice(0, index, 1).squeeze({0}); };
      return Filter{row(filter.indices), row(filter.weights).placed_at(to.axis, x.rank())};
    };
    taps.push_back({tap(0), tap(1)});
  }
  // Of the axes that have no index yet, which are the first ones.
  const std::function<Expr(std::vector<Expr>)> sum_over_rest = [&](std::vector<Expr> indices) {
    if (indices.size() == axes.size()) return take_along(node, x, axes, indices);
    const auto& [first, second] = taps[axes.size() - 1 - indices.size()];
    indices.insert(indices.begin(), first.indices);
    const Expr term = weighted(sum_over_rest(indices), first.weights);
    indices.front() = second.indices;
    return term + weighted(sum_over_rest(indices), second.weights);
  };
  return sum_over_rest({});
}

bool changes_nothing(const ResizedAxis& to) {
  return to.whole_scale == 1 &&
         (!to.region || (graph::known_splat(element(*to.region, 0).value()) == 0.0 &&
                         graph::known_splat(element(*to.region, 1).value()) == 1.0));
}

Expr resize_axis(Node& node, const Method& method, Expr x, const ResizedAxis& to) {
  if (to.whole_scale && repeats_elements(method)) return x.repeat(to.axis, *to.whole_scale);
  const Dim& from = x.extent(to.axis);
  const Expr coordinate = source_coordinates(node, method, to, from);
  const Expr y = method.mode == "nearest"
                     ? x.take(to.axis, clamped_index(nearest(method, coordinate, to.scale), from))
                     : interpolate(x, to.axis, filter_for(node, method, x, to, coordinate));
  if (!to.region) return y;
  const Expr outside = (coordinate < 0) | (coordinate > from - 1);
  return select(outside.placed_at(to.axis, x.rank()), method.extrapolation, y);
}

/// The nearest number of an integer dtype, or of bool.
Expr rounded_to(DType dtype, Expr y) {
  const int bits = dtype == DType::kBool ? 1 : 8 * static_cast<int>(size_of(dtype));
  const double end = std::ldexp(1, is_signed_integer(dtype) ? bits - 1 : bits);
  y = clamp(y.apply(Fn::kRound), is_signed_integer(dtype) ? -end : 0.0,
            std::floor(std::nextafter(end, 0)));
  // The cast passes through int64, from which it wraps.
  if (dtype == DType::kUInt64) y = select(y < end / 2, y, y - end);
  return y.cast(dtype);
}

/// So many channels come from a convolution and go to one, which both store them last,
/// unless they are the model's input.
bool is_feature_map(Expr x, const std::vector<ResizedAxis>& axes) {
  constexpr std::int64_t kManyChannels = 8;
  return x.value()->producer != nullptr && x.rank() > 2 &&
         always_at_most(kManyChannels, x.extent(1)) &&
         std::ranges::all_of(axes, [](const ResizedAxis& to) { return to.axis > 1; });
}

/// Whether an output reads so few elements that all axes can go in one pass, which stores nothing
/// in between.
bool has_few_corners(const Method& method, const std::vector<ResizedAxis>& axes) {
  const bool bilinear = method.mode == "linear" && !method.antialias && axes.size() <= 2;
  return (bilinear || method.mode == "nearest") && !axes.front().region &&
         std::ranges::is_sorted(axes, {}, &ResizedAxis::axis);
}

Expr resize_axes(Node& node, const Method& method, std::vector<ResizedAxis> axes) {
  const Expr x = node.input(0);
  std::erase_if(axes, changes_nothing);
  if (axes.empty()) return x;
  const bool rounds = method.mode != "nearest" && !is_float(x.dtype());
  const bool transposed = is_feature_map(x, axes);
  Expr y = rounds ? x.cast(interpolation_dtype(x.dtype())) : x.widened();
  if (transposed) y = channels_last(y);
  for (ResizedAxis& to : axes) to.axis -= transposed ? 1 : 0;
  // Without channels for the lanes to run along, each corner is gathered an element at a time.
  if (transposed && has_few_corners(method, axes)) {
    y = method.mode == "nearest" ? take_nearest(node, method, y, axes)
                                 : interpolate_corners(node, method, y, axes);
  } else {
    for (const ResizedAxis& to : axes) y = resize_axis(node, method, y, to);
  }
  if (transposed) y = channels_first(y);
  return rounds ? rounded_to(x.dtype(), y) : y.cast(x.dtype());
}

ResizedAxis scaled_axis(Node& node, Expr x, int axis, Expr scale) {
  const Dim& from = x.extent(axis);
  const std::optional<double> known = graph::known_splat(scale.value());
  if (known && *known >= 1 && *known <= INGOT_MAX_EXTENT && *known == std::trunc(*known)) {
    const auto factor = static_cast<std::int64_t>(*known);
    return {axis, from * factor, scale, factor};
  }
  const Dim positive = node.read_extent(scale > 0);
  node.builder().require({graph::equal(positive, 1)}, "the scale of axis %d must be positive",
                         {axis});
  return {axis, node.read_extent(min(floor(scale * from), INGOT_MAX_EXTENT)), scale};
}

std::vector<ResizedAxis> by_scales(Node& node, const Axes& axes, Expr scales) {
  scales = scales.expect_shape({std::ssize(axes)}).cast(DType::kFloat32);
  std::vector<ResizedAxis> resized;
  resized.reserve(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) {
    resized.push_back(scaled_axis(node, node.input(0), axes[i], element(scales, i)));
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(Node& node, const Axes& axes, std::string_view policy) {
  const Expr x = node.input(0);
  Expr sizes = node.ranked_input(3, 1, 1);
  if (!is_integer(sizes.dtype())) {
    fail(Code::kInvalidArgument, "'sizes' must hold integers, but is {}", name_of(sizes.dtype()));
  }
  if (const auto length = sizes.size().constant()) check_length("sizes", *length, axes.size());
  sizes = sizes.expect_shape({std::ssize(axes)});
  std::vector<ResizedAxis> resized;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const Dim& from = x.extent(axes[i]);
    // One by one, since exporters join the known batch and channels to a size that they compute.
    const Dim size = node.read_extent(element(sizes, i));
    const Dim ratio = size == from ? 1 : exact_div(size, from).value_or(0);
    resized.push_back({axes[i], size, as_real(node, size) / from});
    if (ratio != 0) resized.back().whole_scale = ratio.constant();
  }
  if (policy == "stretch" || resized.empty()) return resized;

  Expr scale = resized.front().scale;
  for (const ResizedAxis& to : resized) {
    scale = policy == "not_larger" ? min(scale, to.scale) : max(scale, to.scale);
  }
  for (ResizedAxis& to : resized) {
    to = {to.axis, node.read_extent(floor(scale * x.extent(to.axis) + 0.5)), scale};
  }
  return resized;
}

Outputs upsample(Node& node) {
  const Method method{.mode = node.choice("mode", {"nearest", "linear"})};
  const Expr scales =
      node.opset() < 9 ? node.vector(node.required<Floats>("scales")) : node.float_input(1);
  return resize_axes(node, method, by_scales(node, axis_range(0, node.input(0).rank()), scales));
}

Method read_method(Node& node) {
  return {
      .mode = node.choice("mode", {"nearest", "linear", "cubic"}),
      .transform =
          node.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding =
          node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubic_a = node.real("cubic_coeff_a", -0.75F),
      .exclude_outside = node.flag("exclude_outside"),
      .extrapolation = node.real("extrapolation_value", 0),
      .antialias = node.flag("antialias"),
  };
}

Outputs resize(Node& node) {
  if (node.opset() < 11) return upsample(node);
  const Method method = read_method(node);
  const int rank = node.input(0).rank();
  const auto* listed = node.find<Integers>("axes");
  const Axes axes = listed != nullptr ? checked_axes(*listed, rank) : axis_range(0, rank);
  const auto policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // Opset 11 writes an absent input as an empty one.
  const auto is_given = [&](int index) {
    const std::optional<Expr> input = node.optional_input(index);
    return input && input->size() != 0;
  };
  if (is_given(2) == is_given(3)) {
    fail(Code::kInvalidArgument, "exactly one of 'scales' and 'sizes' must be given");
  }
  std::vector<ResizedAxis> resized =
      is_given(2) ? by_scales(node, axes, node.float_input(2)) : by_sizes(node, axes, policy);

  node.optional_input(1);  // The region is allowed, and has no effect, unless cropping.
  if (method.transform == "tf_crop_and_resize") {
    const Dim count = std::ssize(axes);
    const Expr regions = node.float_input(1).expect_shape({2 * count}).cast(DType::kFloat32);
    for (int i = 0; i < std::ssize(axes); ++i) resized[i].region = regions.slice(0, i, 2, count);
  }
  return resize_axes(node, method, std::move(resized));
}

constexpr std::string_view kLimits =
    "Interpolated integers are rounded and saturated, as in ONNX's reference; ONNX Runtime mostly "
    "truncates them. Strings are not supported.";

constexpr auto kOperators = std::to_array<Operator>({
    {"Resize", resize, kLimits},
    {"Upsample", upsample, kLimits},
});

}  // namespace

Operators resize_operators() { return kOperators; }

}  // namespace ingot::onnx
