// Sequences of tensors, spelt out in tensors.
#pragma once

#include <optional>
#include <vector>

#include "onnx/datum.h"

namespace ingot::onnx {

/// Tensors of one rank as the rows of a larger one, each padded at the end of its axes.
struct Stack {
  graph::Value* rows;
  /// For each axis of an element, an int64 vector with each element's extent. Null where every
  /// element fills the axis.
  std::vector<graph::Value*> extents;
};

/// A list of values while its length and order are known, and a Stack from then on. Only a list
/// can hold tensors of different ranks. Methods build with the builder that they are given.
class Sequence final : public Object {
 public:
  using List = std::vector<graph::Value*>;

  /// An empty list without a dtype takes that of its first element.
  explicit Sequence(List list, std::optional<DType> dtype = {});
  explicit Sequence(Stack stack) : dtype_(stack.rows->dtype), stack_(std::move(stack)) {}
  /// The rows of a tensor.
  static Sequence unstacked(Expr rows);

  [[nodiscard]] std::string describe() const override { return "a sequence"; }
  [[nodiscard]] Datum datum() const { return {nullptr, std::make_shared<Sequence>(*this)}; }

  [[nodiscard]] std::optional<DType> dtype() const { return dtype_; }
  [[nodiscard]] Dim length() const;
  /// One of these is null.
  [[nodiscard]] const List* list() const { return stack_ ? nullptr : &list_; }
  [[nodiscard]] const Stack* stacked() const { return stack_ ? &*stack_ : nullptr; }
  /// Either as a stack. Not for an empty list, which has no rank.
  [[nodiscard]] Stack stack(graph::Builder& builder) const;

  // The caller keeps positions inside the sequence.
  [[nodiscard]] Expr at(graph::Builder& builder, const Dim& position) const;
  /// The elements [first, end).
  [[nodiscard]] Sequence part(graph::Builder& builder, const Dim& first, const Dim& end) const;
  static Sequence chain(graph::Builder& builder, const std::vector<Sequence>& parts);

  /// The elements side by side along `axis`, or with `new_axis` along a new one at that place.
  [[nodiscard]] Expr concatenated(graph::Builder& builder, std::int64_t axis, bool new_axis) const;

 private:
  std::optional<DType> dtype_;
  List list_;
  std::optional<Stack> stack_;
};

/// A vector of `stack.extents`, also where that is null.
Expr element_extents(graph::Builder& builder, const Stack& stack, int axis);

}  // namespace ingot::onnx
