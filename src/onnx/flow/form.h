#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "onnx/datum.h"

namespace ingot::onnx {

/// How a Datum is spelt out in tensors, to pass through an If or a Loop. The values that meet
/// there, such as an empty list and a longer one, all take the form that joins theirs.
class Form {
 public:
  Form(const Datum& datum, const graph::Symbols& symbols);

  /// Whether join() would not fail for a difference in rank.
  [[nodiscard]] bool ranks_agree(const Form& other) const;
  /// Widens this so that it can spell what `other` can. Returns whether the spelling changed.
  bool join(const Form& other);

  /// Appends the tensors of a datum whose form this has joined.
  void spell(graph::Builder& builder, const Datum& datum, std::vector<graph::Value*>& out) const;
  /// The reverse, which takes its tensors off the front of `values`.
  [[nodiscard]] Datum read(graph::Builder& builder, std::span<graph::Value* const>& values) const;

 private:
  enum class Kind : std::uint8_t { kNothing, kTensor, kList, kStack };
  /// The extents that always hold, and that mean the same in every region.
  using Outline = std::vector<std::optional<Dim>>;

  [[nodiscard]] bool needs_stack(const Form& other) const;
  bool join_meaning(const Form& other);
  [[nodiscard]] graph::Value* zeros(graph::Builder& builder, Dims shape, const Outline& rest) const;
  void spell_content(graph::Builder& builder, const Datum& content,
                     std::vector<graph::Value*>& out) const;
  void spell_stack(graph::Builder& builder, const Datum& content,
                   std::vector<graph::Value*>& out) const;

  Kind kind_ = Kind::kNothing;
  bool optional_ = false;
  std::optional<DType> dtype_;
  /// Of the tensor, of each element of the list, or of all those of the stack.
  std::vector<Outline> outlines_;
  std::shared_ptr<const Object> meaning_;
};

}  // namespace ingot::onnx
