#include "onnx/flow/sequence.h"

#include <algorithm>

#include "core/fail.h"
#include "onnx/flow/steps.h"
#include "onnx/node.h"

namespace ingot::onnx {
namespace {

using graph::Builder;
using graph::Value;

std::optional<DType> common_dtype(std::optional<DType> a, std::optional<DType> b) {
  if (a && b && a != b) {
    fail(Code::kInvalidArgument, "a sequence cannot hold both {} and {}", name_of(*a), name_of(*b));
  }
  return a ? a : b;
}

void check_stackable(std::size_t rank, std::size_t other) {
  if (rank == other) return;
  fail(Code::kUnsupported,
       "a sequence holds tensors of the ranks {} and {}, so its length and the positions in it "
       "must be known when the model is compiled",
       rank, other);
}

Stack stack_of_one(Expr element) {
  return {element.placed_at(1, element.rank() + 1).value(), Values(element.rank())};
}

Stack join_stacks(Builder& builder, const std::vector<Stack>& stacks) {
  const Stack& first = stacks.front();
  std::vector<Expr> rows;
  rows.reserve(stacks.size());
  for (const Stack& stack : stacks) {
    check_stackable(first.extents.size(), stack.extents.size());
    rows.emplace_back(builder, stack.rows);
  }
  Values extents(first.extents.size());
  for (int axis = 0; axis < std::ssize(extents); ++axis) {
    Dim widest = first.rows->shape[axis + 1];
    if (std::ranges::all_of(stacks, [&](const Stack& stack) {
          return stack.extents[axis] == nullptr && stack.rows->shape[axis + 1] == widest;
        })) {
      continue;
    }
    std::vector<Expr> parts;
    parts.reserve(stacks.size());
    for (const Stack& stack : stacks) {
      widest = builder.checked_extent(max(widest, stack.rows->shape[axis + 1]));
      parts.push_back(element_extents(builder, stack, axis));
    }
    extents[axis] = concat(parts, 0).value();
    for (Expr& each : rows) each = each.pad(axis + 1, 0, widest - each.extent(axis + 1), 0);
  }
  return {concat(rows, 0).value(), extents};
}

/// A binary search, so that only the chosen element is copied.
Value* choose_element(Builder& builder, std::span<Value* const> list, const Dim& position) {
  if (list.size() == 1) return list.front();
  const std::int64_t half = std::ssize(list) / 2;
  const auto among = [](std::span<Value* const> part, const Dim& place) {
    return [=](Builder& into) { return Values{choose_element(into, part, place)}; };
  };
  const Expr is_early = Expr(builder, builder.dim(position)) < half;
  return builder
      .branch(is_early.value(), among(list.first(half), position),
              among(list.subspan(half), position - half))
      .front();
}

/// Cuts `axis` of the elements to the extent that they are required to share.
Expr without_padding(Expr rows, Expr extents, int axis) {
  Builder& builder = rows.builder();
  const Dim least = builder.read_dims(extents.reduce(Fn::kMin, {0}).value()).front();
  const Dim most = builder.read_dims(extents.reduce(Fn::kMax, {0}).value()).front();
  builder.require({graph::equal(least, most)},
                  "the elements must agree on axis %d, but have from %d to %d positions there",
                  {axis, least, most});
  return rows.slice(axis + 1, 0, builder.checked_extent(most));
}

Expr concatenate_stack(Builder& builder, const Stack& stack, int axis, bool new_axis) {
  Expr rows(builder, stack.rows);
  for (int each = 0; each < std::ssize(stack.extents); ++each) {
    if (stack.extents[each] == nullptr || (each == axis && !new_axis)) continue;
    rows = without_padding(rows, {builder, stack.extents[each]}, each);
  }
  rows = move_axis(rows, 0, axis);
  if (new_axis) return rows;
  Dims shape = rows.shape();
  shape[axis + 1] = shape[axis] * shape[axis + 1];
  shape.erase(shape.begin() + axis);
  if (stack.extents[axis] == nullptr) return rows.reshape(shape);
  const Expr is_filled = Expr(builder, builder.iota(rows.extent(axis + 1))) <
                         Expr(builder, stack.extents[axis]).placed_at(0, 2);
  return rows.reshape(shape).take(axis, {builder, builder.compact(is_filled.flatten().value())});
}

}  // namespace

Sequence::Sequence(List list, std::optional<DType> dtype) : dtype_(dtype), list_(std::move(list)) {
  for (const Value* element : list_) dtype_ = common_dtype(dtype_, element->dtype);
}

Sequence Sequence::unstacked(Expr rows) {
  return Sequence(Stack{rows.value(), Values(rows.rank() - 1)});
}

Dim Sequence::length() const { return stack_ ? stack_->rows->shape[0] : Dim(std::ssize(list_)); }

Stack Sequence::stack(Builder& builder) const {
  if (stack_) return *stack_;
  std::vector<Stack> stacks;
  stacks.reserve(list_.size());
  for (Value* element : list_) stacks.push_back(stack_of_one({builder, element}));
  return join_stacks(builder, stacks);
}

Expr Sequence::at(Builder& builder, const Dim& position) const {
  if (!stack_) {
    if (position.constant()) return {builder, list_.at(position.offset())};
    for (const Value* each : list_) check_stackable(list_[0]->shape.size(), each->shape.size());
    return {builder, choose_element(builder, list_, position)};
  }
  Expr element = at_position({builder, stack_->rows}, 0, position);
  for (int axis = 0; axis < element.rank(); ++axis) {
    if (stack_->extents[axis] == nullptr) continue;
    const Expr extent = at_position({builder, stack_->extents[axis]}, 0, position);
    element = element.slice(axis, 0, builder.checked_extent(builder.read_dims(extent.value())[0]));
  }
  return element;
}

Sequence Sequence::part(Builder& builder, const Dim& first, const Dim& end) const {
  if (first == end || length() == 0) return Sequence(List(), dtype_);
  if (first == 0 && end == length()) return *this;
  if (!stack_ && first.constant() && end.constant()) {
    return Sequence(List(list_.begin() + first.offset(), list_.begin() + end.offset()), dtype_);
  }
  const Dim count = builder.checked_extent(end - first);
  Stack result = stack(builder);
  result.rows = builder.slice(result.rows, 0, first, count);
  for (Value*& extents : result.extents) {
    if (extents != nullptr) extents = builder.slice(extents, 0, first, count);
  }
  return Sequence(std::move(result));
}

Sequence Sequence::chain(Builder& builder, const std::vector<Sequence>& parts) {
  std::optional<DType> dtype;
  for (const Sequence& each : parts) dtype = common_dtype(dtype, each.dtype_);
  if (std::ranges::all_of(parts, &Sequence::list)) {
    List all;
    for (const Sequence& each : parts) all = joined(std::move(all), each.list_);
    return Sequence(std::move(all), dtype);
  }
  std::vector<Stack> stacks;
  for (const Sequence& each : parts) {
    if (each.stack_ || !each.list_.empty()) stacks.push_back(each.stack(builder));
  }
  return Sequence(join_stacks(builder, stacks));
}

Expr Sequence::concatenated(Builder& builder, std::int64_t axis, bool new_axis) const {
  builder.require({graph::at_most(1, length())}, "an empty sequence cannot be concatenated");
  const int rank = stack_ ? stack_->rows->rank() - 1 : list_.front()->rank();
  const int place = checked_axis(axis, new_axis ? rank + 1 : rank);
  if (stack_) return concatenate_stack(builder, *stack_, place, new_axis);
  List parts = list_;
  for (Value*& each : parts) {
    if (each->rank() != rank) {
      fail(Code::kInvalidArgument, "tensors of the ranks {} and {} cannot be concatenated", rank,
           each->rank());
    }
    Dims shape = each->shape;
    if (new_axis) shape.insert(shape.begin() + place, 1);
    each = builder.reshape(each, shape);
  }
  return {builder, builder.concat(parts, place)};
}

Expr element_extents(Builder& builder, const Stack& stack, int axis) {
  if (stack.extents[axis] != nullptr) return {builder, stack.extents[axis]};
  return Expr(builder, builder.dim(stack.rows->shape[axis + 1])).broadcast({stack.rows->shape[0]});
}

}  // namespace ingot::onnx
