// A product of dequantised tensors becomes a product of their integers, which is scaled afterwards.
// NaN and infinity spread as before, but where only the weights are integers, a sum can now
// overflow that its scale would have shrunk.
#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "graph/rewrite.h"
#include "passes/narrow_weights.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// No element of `x` is greater in magnitude. It is infinite if one may be NaN.
double magnitude_bound(const Value* x, int steps_left = 8) {
  if (x->dtype == DType::kUInt8) return 255;
  if (x->dtype == DType::kInt8) return 128;
  if (const Tensor* tensor = known_tensor(x)) {
    double bound = 0;
    for (std::size_t i = 0, count = tensor->element_count(); i < count; ++i) {
      const double element = load(*tensor, i).to_double();
      bound = std::max(bound, std::isnan(element) ? kInfinity : std::abs(element));
    }
    return bound;
  }
  const auto operand = [&](int index) {
    return steps_left == 0 ? kInfinity
                           : magnitude_bound(x->producer->inputs[index], steps_left - 1);
  };
  if (rearranges(x) || (applies(Fn::kCast, x) && x->dtype == DType::kFloat32)) return operand(0);
  if (x->dtype != DType::kInt16) return kInfinity;
  constexpr double kWhole = 1 << 15;
  if (applies(Fn::kCast, x)) return std::min(operand(0), kWhole);
  return applies(Fn::kSub, x) ? std::min(operand(0) + operand(1), kWhole) : kWhole;
}

// A tensor as `cast(codes) * scale`, all three of one shape.
struct Dequantized {
  Value* codes;
  Value* scale;
};

// Sees through views, and through reshapes of what has one scale.
std::optional<Dequantized> dequantized(Builder& builder, const Value* x) {
  if (rearranges(x)) {
    const auto inner = dequantized(builder, x->producer->inputs.front());
    if (!inner) return {};
    if (const auto* view = produced_by<View>(x)) {
      return {{builder.view(inner->codes, *view, x->shape),
               builder.view(inner->scale, *view, x->shape)}};
    }
    const auto scale = known_splat(inner->scale);
    if (!scale) return {};
    return {{builder.add(Reshape{}, {inner->codes}, {inner->codes->dtype, x->shape}),
             builder.broadcast(builder.scalar(x->dtype, *scale), x->shape)}};
  }
  if (!applies(Fn::kMul, x) || x->dtype != DType::kFloat32) return {};
  Value* codes = before_widening(x->producer->inputs[0]);
  Value* scale = x->producer->inputs[1];
  // Two such scales and an int32 have a finite product.
  constexpr double kGreatestScale = 0x1p48;
  if (codes == nullptr || magnitude_bound(scale) > kGreatestScale) return {};
  return {{codes, scale}};
}

// The weights' scales, shaped to broadcast to their product, unless they vary along its depth.
Value* scales_of_columns(Builder& builder, Value* scale, int column_axis) {
  const auto* spread = produced_by<View>(scale);
  if (spread == nullptr || std::ranges::any_of(spread->axes, [&](const View::Axis& axis) {
        return axis.follows != View::kFixed && axis.follows != column_axis &&
               scale->shape[axis.follows] != 1;
      })) {
    return nullptr;
  }
  View columns{std::vector<View::Axis>(scale->rank())};
  columns.axes[column_axis].follows = 1;
  Dims shape(scale->rank(), 1);
  shape[1] = scale->shape[column_axis];
  return builder.view(scale, columns, shape);
}

Value* scale_afterwards(Builder& builder, const Node& node) {
  const auto* conv = node.as<Conv>();
  const Type& type = *node.output();
  if (conv != nullptr ? is_depthwise(node)
                      : node.as<MatMul>() == nullptr || type.shape.size() != 2) {
    return nullptr;
  }
  const Dims& shape = node.inputs[1]->shape;
  const Dim depth = conv != nullptr ? product(std::span(shape).subspan(1)) : shape[0];
  const auto right = dequantized(builder, node.inputs[1]);
  if (!right || !always_at_most(1, depth)) return nullptr;
  Value* scales = scales_of_columns(builder, right->scale, conv != nullptr ? 0 : 1);
  if (scales == nullptr) return nullptr;

  const auto multiply = [&](Value* a, DType dtype) {
    return builder.add(node.op, {builder.cast(a, dtype), builder.cast(right->codes, dtype)},
                       {dtype, type.shape});
  };
  const auto left = dequantized(builder, node.inputs[0]);
  const auto left_scale = left ? known_splat(left->scale) : std::nullopt;
  if (left && left_scale && fits_int16(left->codes->dtype) && fits_int16(right->codes->dtype) &&
      magnitude_bound(left->codes) * magnitude_bound(right->codes) *
              static_cast<double>(depth.bounds().max) <=
          std::numeric_limits<std::int32_t>::max()) {
    Value* sums = builder.cast(multiply(left->codes, DType::kInt32), type.dtype);
    return builder.apply(Fn::kMul, {sums, builder.apply(Fn::kMul, scales, *left_scale)});
  }
  // A convolution of floats does better with float weights, for Winograd's method.
  if (conv != nullptr) return nullptr;
  return builder.apply(Fn::kMul, {multiply(node.inputs[0], type.dtype), scales});
}

// The values that are only clamped, at each end by a comparison and a choice, and then rounded by
// an addition whose bits are the code. That is how quantising is spelt.
std::unordered_set<const Value*> only_quantized(const Graph& main) {
  const auto uses = count_uses(main);
  std::unordered_set<const Value*> found;
  for_each_node(main, [&](const Node& node) {
    if (node.outputs.size() != 1 || !applies(Fn::kBitCast, node.output())) return;
    if (!applies(Fn::kAdd, node.inputs[0])) return;
    const Value* x = node.inputs[0]->producer->inputs[0];
    for (int end = 0; end < 2; ++end) {
      if (!applies(Fn::kSelect, x)) return;
      x = x->producer->inputs[1];
    }
    if (uses.at(x) == 2) found.insert(x);
  });
  return found;
}

class ScaleMover {
 public:
  explicit ScaleMover(const Graph& main) : quantized_(only_quantized(main)) {}

  Value* operator()(Builder& builder, const Node& node) {
    if (Value* scaled = scale_afterwards(builder, node)) return *sums_.insert(scaled).first;
    const Value* result = node.output();
    const bool of_sums = !node.inputs.empty() && sums_.contains(node.inputs.front());
    if (!of_sums) return nullptr;
    if (rearranges(result) || applies(Fn::kAdd, result) || applies(Fn::kMax, result)) {
      sums_.insert(node.output());
    }
    // Sums are rounded in no particular way, so quantising them needs no exact division.
    if (!applies(Fn::kDiv, result) || !quantized_.contains(result)) return nullptr;
    const auto step = known_splat(node.inputs[1]);
    if (!step || !std::isnormal(static_cast<float>(1 / *step))) return nullptr;
    return builder.apply(Fn::kMul, node.inputs[0], 1 / *step);
  }

 private:
  std::unordered_set<const Value*> quantized_;
  std::unordered_set<Value*> sums_;  // The scaled products, with their biases and ReLUs.
};

}  // namespace

void move_scales(Module& module) { rewrite(module, ScaleMover(module.main)); }

}  // namespace ingot::passes
