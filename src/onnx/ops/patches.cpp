// Operators that put patches of an image back in place, or cut one out.
#include <array>

#include "core/fail.h"
#include "onnx/ops/selection.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs col2im(Node& node) {
  const Expr columns = node.ranked_input(0, 3, 3).widened();
  const Dims image = node.extents_input(1);
  const Dims block = node.extents_input(2);
  const int rank = static_cast<int>(image.size());
  if (rank == 0) fail(Code::kInvalidArgument, "'image_shape' is empty");
  check_length("block_shape", block.size(), rank);
  const Sliding sliding = slide(node, image, block, Fit::kWhole);
  const Dim taps = graph::product(block);
  const Dim blocks = graph::product(sliding.spatial);
  const Dim channels = floor_div(columns.extent(1), max(taps, 1));
  node.builder().require({graph::equal(channels * taps, columns.extent(1))},
                         "axis 1 has size %d, which is no multiple of a block's %d elements",
                         {columns.extent(1), taps});
  node.builder().require({graph::equal(blocks, columns.extent(2))},
                         "the image has %d blocks, but the input has %d",
                         {blocks, columns.extent(2)});

  // What falls in the padding goes to one more pixel, which is then cut off.
  const Dim pixels = graph::product(image);
  const Dims planes = {columns.extent(0), channels};
  const Expr sums = node.wrap(node.builder().scatter(
      columns.like(0).broadcast(joined(planes, {pixels + 1})).value(),
      {{0, 1, graph::kIndexed}, columns.dtype() == DType::kBool ? Fn::kOr : Fn::kAdd},
      columns.reshape(joined(planes, {taps, blocks})).value(),
      {tap_pixels(node, sliding, image).value()}));
  return sums.slice(2, 0, pixels).reshape(joined(planes, image)).cast(node.input(0).dtype());
}

Outputs max_unpool(Node& node) {
  const Expr x = node.float_input(0, 3);
  const Expr indices = node.input(1).expect_shape(x.shape());
  const int rank = x.rank() - 2;
  check_length("kernel_shape", node.required<Integers>("kernel_shape").size(), rank);
  const Integers kernel = window_list(node, "kernel_shape", rank, 1);
  const Integers strides = window_list(node, "strides", rank, 1);
  const Integers pads = window_list(node, "pads", std::size_t{2} * rank, 0);
  Dims shape = x.shape();
  if (node.optional_input(2)) {
    shape = node.extents_input(2);
    check_length("output_shape", shape.size(), x.rank());
  } else {
    for (int axis = 0; axis < rank; ++axis) {
      shape[axis + 2] = node.builder().checked_extent(
          (shape[axis + 2] - 1) * strides[axis] + kernel[axis] - pads[axis] - pads[axis + rank]);
    }
  }
  require_all(indices >= 0, "an index is negative");
  return put(x.like(0).broadcast({graph::product(shape)}), {indices}, x).reshape(shape);
}

Outputs center_crop_pad(Node& node) {
  Expr y = node.input(0);
  const auto* listed = node.find<Integers>("axes");
  const Axes axes = listed != nullptr ? checked_axes(*listed, y.rank()) : axis_range(0, y.rank());
  const Dims sizes = node.extents_input(1);
  check_length("shape", sizes.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim from = y.extent(axes[i]);
    y = y.slice(axes[i], floor_div(max(from - sizes[i], 0), 2), min(from, sizes[i]));
  }
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim missing = max(sizes[i] - y.extent(axes[i]), 0);
    Dims shape = y.shape();
    shape[axes[i]] = sizes[i];
    y = y.pad(axes[i], floor_div(missing, 2), ceil_div(missing, 2), 0).expect_shape(shape);
  }
  return y;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CenterCropPad", center_crop_pad},
    {"Col2Im", col2im},
    {"MaxUnpool", max_unpool},
});

}  // namespace

Operators patches_operators() { return kOperators; }

}  // namespace ingot::onnx
