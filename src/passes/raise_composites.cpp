#include <algorithm>
#include <utility>

#include "graph/identity_view.h"
#include "graph/rewrite.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;
using Pair = std::pair<Value*, Value*>;

// Walks up from a node. Each method takes a value that may be null, returns null or a pair of
// nulls if the value is not made that way, and otherwise notes the sources of what it passed.
class Matcher {
 public:
  std::vector<std::string> take_sources() {
    std::ranges::reverse(sources_);
    return std::move(sources_);
  }

  Pair operands(const Value* value, Fn fn) {
    const auto* op = value == nullptr ? nullptr : produced_by<Elementwise>(value);
    if (op == nullptr || op->fn != fn) return {};
    merge_sources(sources_, value->producer->sources);
    return {value->producer->inputs.front(), value->producer->inputs.back()};
  }

  // A value with one element a row, which `value` repeats along the last axis.
  static Value* per_row(const Value* value) {
    const auto* view = value == nullptr ? nullptr : produced_by<View>(value);
    if (view == nullptr || value->rank() == 0) return nullptr;
    Value* column = value->producer->inputs.front();
    Dims shape = value->shape;
    shape.back() = 1;
    View repeat = identity_view(value->rank() - 1);
    repeat.axes.push_back({View::kFixed});
    return column->shape == shape && view->axes == repeat.axes ? column : nullptr;
  }

  // What `value` is the mean of, along the last axis.
  Value* mean_of(const Value* value) {
    const auto [sum, count] = operands(value, Fn::kDiv);
    const auto* reduce = sum == nullptr ? nullptr : produced_by<Reduce>(sum);
    if (reduce == nullptr || reduce->combine != Fn::kAdd) return nullptr;
    Value* x = sum->producer->inputs.front();
    const auto length = x->shape.back().constant();
    const bool whole_row = reduce->axes == std::vector{x->rank() - 1} && length &&
                           known_splat(count) == static_cast<double>(*length);
    return whole_row ? x : nullptr;
  }

  // The operands of a division by a value with one element a row, also as a reciprocal.
  Pair row_quotient(const Value* value) {
    if (const auto [x, divisor] = operands(value, Fn::kDiv); x != nullptr) {
      return {x, per_row(divisor)};
    }
    const auto [x, factor] = operands(value, Fn::kMul);
    const auto [one, divisor] = operands(per_row(factor), Fn::kDiv);
    return one != nullptr && known_splat(one) == 1 ? Pair{x, divisor} : Pair{};
  }

 private:
  std::vector<std::string> sources_;
};

// d / sqrt(mean(d * d) + epsilon), where d is x - mean(x) or, for the RMS form, x itself.
Value* raise_normalize(Builder& builder, const Node& node) {
  if (!is_float(node.output()->dtype)) return nullptr;
  Matcher match;
  const auto [deviation, spread] = match.row_quotient(node.output());
  const auto [variance, bias] = match.operands(match.operands(spread, Fn::kSqrt).first, Fn::kAdd);
  const auto [left, right] = match.operands(match.mean_of(variance), Fn::kMul);
  if (left == nullptr || left != deviation || right != deviation) return nullptr;
  const auto epsilon = known_splat(bias);
  if (!epsilon) return nullptr;

  Matcher centered = match;
  const auto [x, mean] = centered.operands(deviation, Fn::kSub);
  const bool center = x != nullptr && centered.mean_of(Matcher::per_row(mean)) == x;
  builder.set_sources((center ? centered : match).take_sources());
  return builder.normalize(center ? x : deviation, {*epsilon, center});
}

}  // namespace

void raise_composites(Module& module) { rewrite(module, raise_normalize); }

}  // namespace ingot::passes
