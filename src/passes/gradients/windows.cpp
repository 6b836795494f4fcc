#include "passes/gradients/windows.h"

#include <utility>

namespace ingot::passes::gradients {
namespace {

// Joins tables of positions on single axes into one of positions in a whole, with -1 for none.
Expr nested(Expr outer, Expr inner, const Dim& inner_extent) {
  const Expr a = outer.reshape({outer.extent(0), 1, outer.extent(1), 1});
  const Expr b = inner.reshape({1, inner.extent(0), 1, inner.extent(1)});
  return select((a < 0) | (b < 0), -1, a * inner_extent + b)
      .reshape({outer.extent(0) * inner.extent(0), outer.extent(1) * inner.extent(1)});
}

Expr column(graph::Builder& builder, const Dim& count) {
  return iota(builder, count).placed_at(0, 2);
}

}  // namespace

Expr as_pixels(Expr image) {
  return image.transpose(joined(joined({0}, axis_range(2, image.rank())), {1}))
      .reshape({image.extent(0), product(image.extents(2, image.rank())), image.extent(1)});
}

Expr as_image(Expr pixels, const Dims& shape) {
  const int rank = static_cast<int>(shape.size());
  Dims stored = shape;
  stored.erase(stored.begin() + 1);
  stored.push_back(shape[1]);
  return pixels.reshape(stored).transpose(joined({0, rank - 1}, axis_range(1, rank - 1)));
}

Windows::Windows(graph::Builder& builder, graph::Window window, const Dims& input,
                 const Dims& output)
    : builder_(&builder),
      window_(std::move(window)),
      input_(input.begin() + 2, input.end()),
      output_(output.begin() + 2, output.end()) {}

Expr Windows::inputs() const {
  Expr table = column(*builder_, 1);
  for (std::size_t i = 0; i < window_.size(); ++i) {
    const graph::WindowAxis& axis = window_[i];
    const Expr position = column(*builder_, axis.size) * axis.dilation +
                          (iota(*builder_, output_[i]) * axis.stride - axis.pad_before);
    table = nested(table, select(position < input_[i], position, -1), input_[i]);
  }
  return table;
}

Expr Windows::or_padding(Expr taken, Expr inputs, double fill) const {
  for (std::size_t i = 0; i < window_.size(); ++i) {
    const graph::WindowAxis& axis = window_[i];
    if (axis.pad_before != 0 || !always_at_most(axis.reach(output_[i]), input_[i])) {
      return select(inputs.broadcast(taken.shape()) < 0, fill, taken);
    }
  }
  return taken;
}

Windows::Readers Windows::readers() const {
  Readers table{column(*builder_, 1), column(*builder_, 1)};
  for (std::size_t i = 0; i < window_.size(); ++i) {
    const graph::WindowAxis& axis = window_[i];
    const Dim span = axis.reach(1);
    const Expr position = iota(*builder_, input_[i]) + axis.pad_before;
    const Expr output = position / axis.stride - column(*builder_, ceil_div(span, axis.stride));
    const Expr offset = position - output * axis.stride;
    const Expr meets = (output >= 0) & (output < output_[i]) & (offset >= 0) & (offset < span) &
                       equal(offset % axis.dilation, 0);
    table = {nested(table.outputs, select(meets, output, -1), output_[i]),
             nested(table.taps, select(meets, offset / axis.dilation, -1), axis.size)};
  }
  return table;
}

}  // namespace ingot::passes::gradients
