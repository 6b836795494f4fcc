#include "onnx/ops/window.h"

#include <algorithm>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

void check_range(std::string_view name, const Integers& list, std::int64_t least) {
  for (const std::int64_t value : list) {
    if (value >= least && value <= kMaxWindowAttribute) continue;
    fail(Code::kInvalidArgument, "'{}' is [{}], but its elements must be from {} to {}", name,
         fmt::join(list, ", "), least, kMaxWindowAttribute);
  }
}

/// Broadcasts to [kernel..., spatial...].
Expr positions_on_grid(Node& node, const Sliding& sliding, int axis) {
  const int rank = static_cast<int>(sliding.window.size());
  const graph::WindowAxis& window = sliding.window[axis];
  return node.iota(sliding.kernel[axis]).placed_at(axis, 2 * rank) * window.dilation +
         node.iota(sliding.spatial[axis]).placed_at(rank + axis, 2 * rank) * window.stride -
         window.pad_before;
}

Expr as_table(Expr on_grid, const Sliding& sliding) {
  return on_grid.broadcast(joined(sliding.kernel, sliding.spatial))
      .reshape({graph::product(sliding.kernel), graph::product(sliding.spatial)});
}

}  // namespace

Integers window_list(Node& node, std::string_view name, std::size_t count, std::int64_t least) {
  const auto* given = node.find<Integers>(name);
  Integers list = given == nullptr || given->empty() ? Integers(count, least) : *given;
  check_length(name, list.size(), count);
  check_range(name, list, least);
  return list;
}

std::string_view auto_pad(Node& node) {
  const auto mode = node.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""});
  return mode.empty() ? "NOTSET" : mode;
}

Integers explicit_pads(Node& node, std::size_t spatial_rank) {
  Integers pads = window_list(node, "pads", 2 * spatial_rank, 0);
  if (auto_pad(node) != "NOTSET" && pads != Integers(pads.size(), 0)) {
    fail(Code::kInvalidArgument, "'pads' and 'auto_pad' cannot both be given");
  }
  return pads;
}

Sliding slide(Node& node, const Dims& image, const Dims& kernel, Fit fit) {
  const int rank = static_cast<int>(image.size());
  check_length("kernel_shape", kernel.size(), rank);
  if (const auto sizes = graph::constant_shape(kernel)) check_range("kernel_shape", *sizes, 1);
  const Integers strides = window_list(node, "strides", rank, 1);
  const Integers dilations = window_list(node, "dilations", rank, 1);
  const Integers pads = explicit_pads(node, rank);
  const std::string_view mode = auto_pad(node);

  Sliding sliding{.kernel = kernel, .may_overhang = fit == Fit::kRoundUp};
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& extent = image[axis];
    const std::int64_t stride = strides[axis];
    node.builder().require({graph::at_most(1, kernel[axis])}, "the window is empty");
    const Dim span = (kernel[axis] - 1) * dilations[axis] + 1;
    Dim before = pads[axis];
    Dim after = pads[axis + rank];
    Dim count;
    if (mode.starts_with("SAME")) {
      count = ceil_div(extent, stride);
      const Dim total = max((count - 1) * stride + span - extent, 0);
      before = mode == "SAME_UPPER" ? floor_div(total, 2) : ceil_div(total, 2);
      after = total - before;
    } else {
      const Dim slack = extent + before + after - span;
      const auto require_that = [&](const Dim& least, const Dim& value) {
        node.builder().require({graph::at_most(least, value)},
                               "axis %d has size %d with its padding, but the window spans %d",
                               {axis + 2, extent + before + after, span});
      };
      // ONNX Runtime rounds a negative slack toward zero, which gives a short input one window.
      const bool may_be_short = fit == Fit::kRoundDown && stride > 1 &&
                                !always_at_most(span, max(extent, 1) + before + after) &&
                                !always_at_most(span - before - after, 1);
      count = floor_div(slack, stride) + 1;
      if (fit == Fit::kRoundUp || (may_be_short && slack.constant())) {
        // No window may start in the padding after the input.
        count = min(ceil_div(slack, stride) + 1, ceil_div(extent + before, stride));
      } else if (may_be_short) {
        // Allowing for no window too would double the expression with each pool of a network.
        require_that(1 - stride, slack);
        count = max(count, 1);
      }
      require_that(fit == Fit::kWhole ? 1 : 0, count);
      sliding.may_overhang |= may_be_short;
    }
    sliding.window.push_back(
        {kernel[axis].constant().value_or(1), stride, dilations[axis], before});
    sliding.pads_after.push_back(after);
    sliding.spatial.push_back(node.builder().checked_extent(count));
  }
  return sliding;
}

Sliding slide(Node& node, Expr x, const Integers& kernel, bool round_up) {
  return slide(node, x.extents(2, x.rank()), {kernel.begin(), kernel.end()},
               round_up ? Fit::kRoundUp : Fit::kWhole);
}

Expr pooled(Expr x, Fn combine, const Sliding& sliding) {
  return {x.builder(), x.builder().pool(x.value(), {combine, sliding.window}, sliding.spatial)};
}

Expr tap_positions(Node& node, const Sliding& sliding, int axis) {
  return as_table(positions_on_grid(node, sliding, axis), sliding);
}

Expr tap_pixels(Node& node, const Sliding& sliding, const Dims& image) {
  const Dim outside = graph::product(image);
  const Dims strides = graph::dense_strides(image);
  Expr pixel = node.scalar(DType::kInt64, 0);
  for (int axis = 0; axis < std::ssize(image); ++axis) {
    const Expr position = positions_on_grid(node, sliding, axis);
    pixel = pixel +
            select((position >= 0) & (position < image[axis]), position * strides[axis], outside);
  }
  return as_table(min(pixel, outside), sliding);
}

}  // namespace ingot::onnx
