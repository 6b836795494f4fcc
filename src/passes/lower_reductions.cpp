// The primitives that work along axes. Each computes its operand in line.
#include <algorithm>

#include "passes/lowering.h"

namespace ingot::passes {

using namespace graph;

namespace {

// A long reduction to few results is done in this many parts, so that threads can share it. The
// number is fixed, so that the rounding does not depend on how many threads there are.
constexpr std::int64_t kParts = 32;

bool worth_splitting(const Dims& kept, const Dims& reduced) {
  constexpr std::int64_t kFewResults = 32;
  constexpr std::int64_t kShort = 1 << 15;
  return always_at_most(product(kept), kFewResults) && !always_at_most(product(reduced), kShort);
}

// Results that lie side by side in the operand are summed together, 64 to a thread.
bool has_few_columns(const Lazy& x, const Dims& kept, const Dims& reduced) {
  constexpr std::int64_t kFewColumns = 128;
  constexpr double kShort = 1 << 11;
  const std::vector<int> order = x.best_order();
  const auto is_long = [&](int axis) { return x.shape[axis] != 1; };
  const auto innermost = std::find_if(order.rbegin(), order.rend(), is_long);
  return innermost != order.rend() && *innermost < std::ssize(kept) &&
         always_at_most(product(kept), kFewColumns) && product(reduced).estimate() >= kShort;
}

// `order` with `axes` moved to its end, and otherwise as it is.
std::vector<int> with_last(const std::vector<int>& axes, const std::vector<int>& order) {
  std::vector<int> front;
  std::vector<int> back;
  for (const int axis : order) (std::ranges::count(axes, axis) > 0 ? back : front).push_back(axis);
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Reduces the trailing axes of `x` to parts, and returns those as a tensor [kept..., parts].
Lazy reduce_to_parts(KernelWriter& out, Fn combine, Lazy x, const Dims& kept, Dims reduced) {
  if (auto flat = x.body.reshaped(x.shape, joined(kept, {product(reduced)}))) {
    reduced = {product(reduced)};
    x.body = std::move(*flat);
  }
  View under_parts;
  for (int axis = 0; axis < kept.size() + reduced.size(); ++axis) {
    under_parts.axes.push_back({axis + 1});
  }
  const ReduceAnchor anchor{combine, x.body.viewed(under_parts, under_parts.axes.size() + 1),
                            reduced, /*partial=*/true};
  Value* parts = out.anchored({x.body.dtype(), joined({kParts}, kept)}, anchor, {x});
  std::vector<int> order = natural_order(parts->shape.size());
  std::ranges::rotate(order, order.begin() + 1);
  return Lazy::stored(parts).transposed(order);
}

template <typename Op>
Lazy lower_rows(Op op, int axis, const Lowering& at) {
  const std::vector<int> order = with_last({axis}, at.inputs[0].best_order());
  const Lazy x = at.inputs[0].transposed(order);
  Value* buffer = at.out.anchored({at.type().dtype, x.shape}, RowAnchor{op, x.body}, {x});
  return Lazy::stored(buffer, at.type().shape, order);
}

}  // namespace

Lazy lower_op(const Reduce& op, const Lowering& at) {
  const std::vector<int> order = with_last(op.axes, at.inputs[0].best_order());
  Lazy x = at.inputs[0].transposed(order);
  const auto first_reduced = x.shape.end() - std::ssize(op.axes);
  const Dims kept(x.shape.begin(), first_reduced);
  Dims reduced(first_reduced, x.shape.end());
  if (worth_splitting(kept, reduced) || has_few_columns(x, kept, reduced)) {
    x = reduce_to_parts(at.out, op.combine, x, kept, reduced);
    reduced = {kParts};
  }
  Value* buffer =
      at.out.anchored({at.type().dtype, kept}, ReduceAnchor{op.combine, x.body, reduced}, {x});
  return Lazy::stored(buffer, at.type().shape, order);
}

Lazy lower_op(const Scan& op, const Lowering& at) { return lower_rows(op, op.axis, at); }
Lazy lower_op(const Softmax& op, const Lowering& at) { return lower_rows(op, op.axis, at); }

Lazy lower_op(const Normalize& op, const Lowering& at) {
  return lower_rows(op, at.node.output()->rank() - 1, at);
}

}  // namespace ingot::passes
