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

Sliding slide(Node& node, Expr x, const Integers& kernel, bool round_up) {
  const int rank = x.rank() - 2;
  check_length("kernel_shape", kernel.size(), rank);
  check_range("kernel_shape", kernel, 1);
  const Integers strides = window_list(node, "strides", rank, 1);
  const Integers dilations = window_list(node, "dilations", rank, 1);
  const Integers pads = explicit_pads(node, rank);
  const std::string_view mode = auto_pad(node);

  Sliding sliding{.may_overhang = round_up};
  for (int axis = 0; axis < rank; ++axis) {
    const Dim& extent = x.extent(axis + 2);
    const std::int64_t stride = strides[axis];
    const std::int64_t span = (kernel[axis] - 1) * dilations[axis] + 1;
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
      // No window may start in the padding after the input.
      count = round_up ? min(ceil_div(slack, stride) + 1, ceil_div(extent + before, stride))
                       : floor_div(slack, stride) + 1;
      node.builder().require({graph::at_most(1, count)},
                             "axis %d has size %d with its padding, but the window spans %d",
                             {axis + 2, extent + before + after, span});
    }
    sliding.window.push_back({kernel[axis], stride, dilations[axis], before});
    sliding.pads_after.push_back(after);
    sliding.spatial.push_back(node.builder().checked_extent(count));
  }
  return sliding;
}

}  // namespace ingot::onnx
