#include <algorithm>
#include <optional>
#include <utility>

#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// Walks up from a node. Each method takes a value that may be null, and returns null if the value
// is not made that way. All that it passes must work along one axis.
class SoftmaxMatcher {
 public:
  // exp(d) / sum(exp(d)) or d - log(sum(exp(d))), where d is x - max(x).
  Value* raise(Builder& builder, const Value* result) {
    const auto [powers, sum] = operands(result, Fn::kDiv);
    const auto [shifted, logarithm] = operands(result, Fn::kSub);
    const bool log = shifted != nullptr;
    const Value* total = log ? operands(repeated(logarithm), Fn::kLog).first : repeated(sum);
    const Value* terms = reduced(total, Fn::kAdd);
    const Value* exponents = operands(terms, Fn::kExp).first;
    const auto [x, peak] = operands(exponents, Fn::kSub);
    if (x == nullptr || (log ? exponents != shifted : terms != powers) ||
        reduced(repeated(peak), Fn::kMax) != x || !axis_) {
      return nullptr;
    }
    std::ranges::reverse(sources_);
    builder.set_sources(sources_);
    return builder.softmax(x, {*axis_, log});
  }

 private:
  std::pair<Value*, Value*> operands(const Value* value, Fn fn) {
    const auto* op = value == nullptr ? nullptr : produced_by<Elementwise>(value);
    if (op == nullptr || op->fn != fn) return {};
    merge_sources(sources_, value->producer->sources);
    return {value->producer->inputs.front(), value->producer->inputs.back()};
  }

  bool is_the_axis(int axis) {
    if (!axis_) axis_ = axis;
    return axis_ == axis;
  }

  // The value that `value` repeats along the axis.
  const Value* repeated(const Value* value) {
    const auto* view = value == nullptr ? nullptr : produced_by<View>(value);
    if (view == nullptr) return nullptr;
    const Value* single = value->producer->inputs.front();
    if (single->rank() != value->rank()) return nullptr;
    for (int axis = 0; axis < value->rank(); ++axis) {
      // Broadcasting may leave an axis of extent 1 either way.
      const bool kept = single->shape[axis] == value->shape[axis] &&
                        (view->axes[axis] == View::Axis{axis} || value->shape[axis] == 1);
      if (!kept && !(single->shape[axis] == 1 && is_the_axis(axis))) return nullptr;
    }
    return single;
  }

  // The value that `value` reduces along the axis. A 16-bit float is reduced as a float32.
  const Value* reduced(const Value* value, Fn combine) {
    if (value == nullptr) return nullptr;
    const DType dtype = value->dtype;
    const bool widened = size_of(dtype) == 2;
    if (widened) value = operands(value, Fn::kCast).first;
    const auto* reduce = value == nullptr ? nullptr : produced_by<Reduce>(value);
    if (reduce == nullptr || reduce->combine != combine || reduce->axes.size() != 1 ||
        !is_the_axis(reduce->axes.front()) || !is_float(value->dtype)) {
      return nullptr;
    }
    merge_sources(sources_, value->producer->sources);
    const Value* x = value->producer->inputs.front();
    if (widened) x = operands(x, Fn::kCast).first;
    return x != nullptr && x->dtype == dtype ? x : nullptr;
  }

  std::optional<int> axis_;
  std::vector<std::string> sources_;
};

}  // namespace

void raise_softmax(Module& module) {
  rewrite(module, [](Builder& builder, const Node& node) {
    return SoftmaxMatcher().raise(builder, node.output());
  });
}

}  // namespace ingot::passes
