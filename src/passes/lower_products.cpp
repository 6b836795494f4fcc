// Matmul, convolution and pooling. They read each operand many times, so they take it from memory.
// Images are laid out channels-last, which makes a convolution a matrix product over pixels.
#include <algorithm>
#include <utility>

#include "graph/fold.h"
#include "graph/identity_view.h"
#include "passes/lowering.h"
#include "passes/narrow_weights.h"

namespace ingot::passes {

using namespace graph;

namespace {

// With fewer channels than this, one tap is too little work to pay for finding its pixels.
constexpr std::int64_t kFewChannels = 16;

std::vector<int> channels_last(std::size_t rank) {
  std::vector<int> order = natural_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Dims spatial_of(const Type& type) { return {type.shape.begin() + 2, type.shape.end()}; }

// `x` before its last step, if that is a cast which a product's kernel can do as it reads.
Lazy unwidened(Lazy x) {
  std::vector<Term>& terms = x.body.terms;
  if (terms.back().kind == Term::Kind::kApply && terms.back().fn == Fn::kCast &&
      terms.back().arguments.front() + 2 == terms.size() &&
      widens_weights(terms[terms.size() - 2].dtype, terms.back().dtype)) {
    terms.pop_back();
  }
  return x;
}

// It stays narrow only if both operands suit the dot-product instructions.
Lazy left_operand(const Lowering& at) {
  const bool shorts = std::ranges::all_of(at.inputs, [](const Lazy& x) {
    return x.body.dtype() == DType::kInt32 && fits_int16(unwidened(x).body.dtype());
  });
  return shorts ? unwidened(at.inputs[0]) : at.inputs[0];
}

// Weights that are not packed at compile time are packed for each block of pixels, so they are
// first laid out with their filters last.
Lazy convolution_weights(const Lowering& at, bool depthwise) {
  Lazy weights = depthwise ? at.inputs[1] : unwidened(at.inputs[1]);
  const Operand* stored = weights.body.as_operand();
  if (stored != nullptr && known_tensor(stored->buffer) != nullptr) return weights;
  std::vector<int> order = natural_order(weights.shape.size());
  std::swap(order[0], order[1]);
  std::rotate(order.begin(), order.begin() + 2, order.end());
  return Lazy::stored(at.out.copy(weights.transposed(order)), weights.shape, order);
}

// Writes the zeros around `x` into memory, and takes the padding out of `window`.
Lazy write_padding(KernelWriter& out, const Lazy& x, Window& window, const Dims& output) {
  Dims shape = x.shape;
  View inside = identity_view(static_cast<int>(shape.size()));
  for (std::size_t i = 0; i < window.size(); ++i) {
    WindowAxis& axis = window[i];
    shape[i + 1] = max(axis.reach(output[i]), shape[i + 1] + axis.pad_before);
    inside.axes[i + 1].start = std::exchange(axis.pad_before, 0);
  }
  if (shape == x.shape) return x;
  const Access whole = Access::dense(shape);
  const DType dtype = x.body.dtype();
  return Lazy::stored(out.kernel({dtype, shape},
                                 {{shape, {}, Body::literal(Scalar::from_integer(dtype, 0)), whole},
                                  {x.shape, {}, x.body, whole.viewed(inside, shape.size())}},
                                 {x}));
}

Patches patches_of(const Lazy& image, Window window, const Lowering& at) {
  return {*image.body.as_operand(), image.shape, std::move(window), spatial_of(at.type())};
}

Lazy lower_channelwise(Fn combine, const Window& window, std::optional<Operand> weights,
                       const Lowering& at) {
  const std::vector<int> order = channels_last(at.type().shape.size());
  const Lazy image = at.out.contiguous(at.inputs[0].transposed(order));
  const ChannelwiseAnchor anchor{patches_of(image, window, at), combine, std::move(weights)};
  const Type type{at.type().dtype, permuted(at.type().shape, order)};
  return Lazy::stored(at.out.anchored(type, anchor, {image}), at.type().shape, order);
}

}  // namespace

Lazy lower_op(const MatMul& /*op*/, const Lowering& at) {
  const Lazy a = at.out.in_memory(left_operand(at));
  const Lazy b = at.out.in_memory(unwidened(at.inputs[1]));
  const MatMulAnchor anchor{*a.body.as_operand(), *b.body.as_operand(), a.shape.back()};
  return Lazy::stored(at.out.anchored(at.type(), anchor, {a, b}));
}

Lazy lower_op(const Conv& op, const Lowering& at) {
  const Dims& shape = at.type().shape;
  const Dim channels = at.inputs[1].shape[1];
  const Dim filters = floor_div(shape[1], op.groups);
  const bool depthwise = is_depthwise(at.node);
  const Lazy stored = convolution_weights(at, depthwise);
  Operand weights = *stored.body.as_operand();
  const Dims by_axis = weights.access.strides;
  Dims& strides = weights.access.strides;
  strides.assign(by_axis.begin() + 2, by_axis.end());
  if (depthwise) {
    strides.push_back(by_axis[0]);
    return lower_channelwise(Fn::kAdd, op.window, weights, at);
  }
  strides.insert(strides.begin(), by_axis[0] * filters);
  strides.insert(strides.end(), {by_axis[1], by_axis[0]});

  const std::vector<int> order = channels_last(shape.size());
  Lazy image = left_operand(at).transposed(order);
  Window window = op.window;
  const bool pads_outward = std::ranges::all_of(
      window, [](const WindowAxis& axis) { return always_at_most(0, axis.pad_before); });
  if (op.groups == 1 && channels.offset() < kFewChannels && pads_outward) {
    image = write_padding(at.out, image, window, spatial_of(at.type()));
  }
  image = at.out.contiguous(image);
  const Type type{at.type().dtype, {shape[0] * product(spatial_of(at.type())), op.groups, filters}};
  const ConvAnchor anchor{patches_of(image, window, at), weights};
  return Lazy::stored(at.out.anchored(type, anchor, {image, stored}), shape, order);
}

Lazy lower_op(const Pool& op, const Lowering& at) {
  return lower_channelwise(op.combine, op.window, std::nullopt, at);
}

}  // namespace ingot::passes
