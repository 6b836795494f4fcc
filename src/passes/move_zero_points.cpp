// (x - zero) * weights becomes x * weights - zero * (the weights' sums), with x in unsigned bytes,
// which the fastest instructions take. Int32 wraps, so the two are always equal.
#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/rewrite.h"
#include "passes/narrow_weights.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// A tensor as `bytes - zero`: uint8, and one int32.
struct Shifted {
  Value* bytes;
  Value* zero;
};

Shifted as_unsigned(Builder& builder, Value* bytes, Value* zero) {
  zero = builder.cast(zero, DType::kInt32);
  if (bytes->dtype == DType::kUInt8) return {bytes, zero};
  return {builder.apply(Fn::kXor, builder.cast(bytes, DType::kUInt8), 128),
          builder.apply(Fn::kAdd, zero, 128)};
}

// Nothing for unsigned bytes, which are best as they are.
std::optional<Shifted> shifted(Builder& builder, Value* x) {
  if (x->dtype == DType::kInt8) return as_unsigned(builder, x, builder.scalar(x->dtype, 0));
  if (Value* narrow = before_widening(x)) return shifted(builder, narrow);
  if (rearranges(x)) {
    const auto inner = shifted(builder, x->producer->inputs.front());
    if (!inner) return {};
    return {{builder.add(x->producer->op, {inner->bytes}, {DType::kUInt8, x->shape}), inner->zero}};
  }
  if (x->dtype != DType::kInt16 || !applies(Fn::kSub, x)) return {};
  const auto is_widened_byte = [](const Value* each) {
    return applies(Fn::kCast, each) && size_of(each->producer->inputs.front()->dtype) == 1 &&
           is_integer(each->producer->inputs.front()->dtype);
  };
  Value* wide = x->producer->inputs[0];
  Value* zero = x->producer->inputs[1];
  while (rearranges(zero)) zero = zero->producer->inputs.front();
  if (!is_widened_byte(wide) || product(zero->shape) != 1) return {};
  // The zero point must be such a byte too, to serve as padding.
  Value* bytes = wide->producer->inputs.front();
  const auto known = known_splat(zero);
  const bool fits = known
                        ? Scalar::from_real(bytes->dtype, *known).to_double() == *known
                        : is_widened_byte(zero) && zero->producer->inputs[0]->dtype == bytes->dtype;
  if (!fits) return {};
  return as_unsigned(builder, bytes, builder.reshape(zero, {}));
}

bool is_constant(const Value* x, int steps_left = 8) {
  if (known_tensor(x) != nullptr) return true;
  return steps_left > 0 && (rearranges(x) || produced_by<Elementwise>(x) != nullptr) &&
         std::ranges::all_of(x->producer->inputs, [&](const Value* input) {
           return is_constant(input, steps_left - 1);
         });
}

// Surrounds the image with its zero point, and takes the padding out of `window`.
Value* padded(Builder& builder, const Shifted& x, Window& window, const Dims& output) {
  Value* image = x.bytes;
  Value* fill = builder.cast(x.zero, DType::kUInt8);
  for (int axis = 2; axis < image->rank(); ++axis) {
    WindowAxis& along = window[axis - 2];
    const Dim before = std::exchange(along.pad_before, 0);
    const Dim after = max(along.reach(output[axis]) - before - image->shape[axis], 0);
    const auto border = [&](const Dim& width) {
      Dims shape = image->shape;
      shape[axis] = width;
      return builder.broadcast(fill, shape);
    };
    if (before != 0 || after != 0)
      image = builder.concat({border(before), image, border(after)}, axis);
  }
  return image;
}

Value* subtract_afterwards(Builder& builder, const Node& node) {
  const Type& type = *node.output();
  const auto* conv = node.as<Conv>();
  const auto pads_outward = [](const WindowAxis& axis) {
    return always_at_most(0, axis.pad_before);
  };
  const bool suits = conv != nullptr
                         ? !is_depthwise(node) && std::ranges::all_of(conv->window, pads_outward)
                         : node.as<MatMul>() != nullptr && type.shape.size() == 2;
  if (!suits || type.dtype != DType::kInt32) return nullptr;
  Value* weights = before_widening(node.inputs[1]);
  if (weights == nullptr || weights->dtype != DType::kInt8 || !is_constant(weights)) return nullptr;
  const auto x = shifted(builder, node.inputs[0]);
  if (!x) return nullptr;

  Op op = node.op;
  Value* bytes = x->bytes;
  std::vector<int> depth_axes(weights->rank() - 1);
  if (conv != nullptr) {
    bytes = padded(builder, *x, std::get<Conv>(op).window, type.shape);
    std::iota(depth_axes.begin(), depth_axes.end(), 1);
  }
  Dims columns(type.shape.size(), 1);
  columns[1] = type.shape[1];
  // A cast of its own, since the product takes over one that has no other use.
  Value* sums = builder.reduce(Fn::kAdd, builder.cast(weights, type.dtype), depth_axes);
  Value* excess = builder.apply(Fn::kMul, {builder.reshape(sums, columns), x->zero});
  Value* whole = builder.add(op, {builder.cast(bytes, type.dtype), node.inputs[1]}, type);
  return builder.apply(Fn::kSub, {whole, excess});
}

}  // namespace

void move_zero_points(Module& module) { rewrite(module, subtract_afterwards); }

}  // namespace ingot::passes
