#include "passes/narrow_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/rewrite.h"

namespace ingot::passes {
namespace {

using namespace graph;

bool applies(Fn fn, const Value* value) {
  const auto* op = produced_by<Elementwise>(value);
  return op != nullptr && op->fn == fn;
}

// The narrow integers that `value` is the cast of, if it is.
Value* before_widening(const Value* value) {
  if (!applies(Fn::kCast, value)) return nullptr;
  Value* stored = value->producer->inputs.front();
  return widens_weights(stored->dtype, value->dtype) ? stored : nullptr;
}

// Whether `scale` is a constant that leaves every 16-bit number finite.
bool keeps_finite(const Value* scale) {
  while (produced_by<View>(scale) != nullptr || produced_by<Reshape>(scale) != nullptr ||
         (applies(Fn::kCast, scale) && scale->dtype == DType::kFloat32)) {
    scale = scale->producer->inputs.front();
  }
  const Tensor* tensor = known_tensor(scale);
  if (tensor == nullptr) return false;
  constexpr double kGreatest = std::numeric_limits<float>::max() / 0x1p16;
  for (std::size_t i = 0, count = tensor->element_count(); i < count; ++i) {
    if (!(std::abs(load(*tensor, i).to_double()) <= kGreatest)) return false;
  }
  return true;
}

Value* scale_afterwards(Builder& builder, const Node& node) {
  if (node.as<MatMul>() == nullptr || node.output()->rank() != 2) return nullptr;
  const Value* weights = node.inputs[1];
  const auto* transposition = produced_by<View>(weights);
  const Value* scaled = transposition != nullptr ? weights->producer->inputs.front() : weights;
  if (!applies(Fn::kMul, scaled)) return nullptr;
  Value* stored = before_widening(scaled->producer->inputs[0]);
  if (stored == nullptr) return nullptr;

  const auto as_weights = [&](Value* x) {
    return transposition != nullptr ? builder.view(x, *transposition, weights->shape) : x;
  };
  Value* scale = as_weights(scaled->producer->inputs[1]);
  const auto* spread = produced_by<View>(scale);
  if (spread == nullptr || std::ranges::count(spread->axes, 0, &View::Axis::follows) != 0 ||
      !keeps_finite(scale)) {
    return nullptr;
  }
  Value* sums = builder.matmul(node.inputs[0], builder.cast(as_weights(stored), weights->dtype));
  return builder.apply(Fn::kMul, {sums, builder.slice(scale, 0, 0, 1)});
}

bool takes_narrow_weights(const Node& node) {
  const auto* conv = node.as<Conv>();
  if (conv == nullptr) return node.as<MatMul>() != nullptr;
  // A depthwise convolution has a kernel of its own, and Winograd's method needs floats.
  const Dims& weights = node.inputs[1]->shape;
  return is_integer(node.output()->dtype) && (weights[1] != 1 || weights[0] != conv->groups);
}

void add_casts(const Graph& graph, const std::unordered_map<const Value*, int>& uses,
               std::unordered_set<const Node*>& casts) {
  std::unordered_set<const Node*> earlier;
  for (const auto& node : graph.nodes) {
    for (const Graph& region : node->regions) add_casts(region, uses, casts);
    earlier.insert(node.get());
    if (!takes_narrow_weights(*node)) continue;
    // Only then does the cast fuse into the product.
    const Value* weights = node->inputs[1];
    if (before_widening(weights) != nullptr && uses.at(weights) == 1 &&
        earlier.contains(weights->producer)) {
      casts.insert(weights->producer);
    }
  }
}

// What the elements of a tensor of integers of at most 32 bits can be.
Bounds range_of(const Value* x, int steps_left = 8) {
  const Bounds whole = {identity_of(Fn::kMax, x->dtype).integer,
                        identity_of(Fn::kMin, x->dtype).integer};
  if (size_of(x->dtype) == 1 || steps_left == 0) return whole;
  const auto operand = [&](int index) {
    return range_of(x->producer->inputs[index], steps_left - 1);
  };
  Bounds range = whole;
  if (const Tensor* tensor = known_tensor(x)) {
    range = {0, 0};
    for (std::size_t i = 0, count = tensor->element_count(); i < count; ++i) {
      const std::int64_t element = load(*tensor, i).integer;
      range = {std::min(range.min, element), std::max(range.max, element)};
    }
  } else if (produced_by<View>(x) != nullptr || produced_by<Reshape>(x) != nullptr) {
    range = operand(0);
  } else if (applies(Fn::kCast, x)) {
    const DType from = x->producer->inputs.front()->dtype;
    if (is_integer(from) && size_of(from) <= 4) range = operand(0);
  } else if (applies(Fn::kSub, x)) {
    const Bounds a = operand(0);
    const Bounds b = operand(1);
    range = {a.min - b.max, a.max - b.min};
  }
  return range.min >= whole.min && range.max <= whole.max ? range : whole;
}

}  // namespace

bool widens_weights(DType stored, DType used) {
  return is_integer(stored) && size_of(stored) <= 2 &&
         (used == DType::kInt32 || used == DType::kFloat32);
}

void move_scales_after_products(Module& module) { rewrite(module, scale_afterwards); }

std::unordered_set<const Node*> casts_of_weights(const Graph& main) {
  std::unordered_set<const Node*> casts;
  add_casts(main, count_uses(main), casts);
  return casts;
}

bool multiplies_bytes(const Node& product) {
  return product.output()->dtype == DType::kInt32 &&
         std::ranges::all_of(product.inputs, [](const Value* operand) {
           const Bounds range = range_of(operand);
           return range.min >= -255 && range.max <= 255;
         });
}

}  // namespace ingot::passes
