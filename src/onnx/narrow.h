// Tensors of the types that are narrower than any DType. Each is a uint8 tensor of codes, with the
// bits of one element in the low end of each.
#pragma once

#include "onnx/narrow_type.h"
#include "onnx/node.h"

namespace ingot::onnx {

/// An ordinary type, or a narrow one.
struct ElementType {
  DType dtype;  ///< uint8 for a narrow type.
  const NarrowType* narrow = nullptr;

  [[nodiscard]] int bits() const;
  [[nodiscard]] bool is_integer() const;
  [[nodiscard]] std::string_view name() const;
  bool operator==(const ElementType&) const = default;
};

/// A tensor of numbers of any type.
struct Typed {
  Expr stored;
  ElementType type;

  /// In an ordinary dtype that holds them exactly: int8, uint8 or float32 for a narrow type.
  [[nodiscard]] Expr values() const;
  [[nodiscard]] Datum datum() const;
};

/// Like Node's `input`, `optional_input` and `dtype`, but they take narrow types too.
Typed typed_input(Node& node, int index);
std::optional<Typed> optional_typed_input(Node& node, int index);
std::optional<ElementType> type_attribute(Node& node, std::string_view name);

/// How a number that a narrow float lacks is converted.
struct Rounding {
  enum class Direction : std::uint8_t { kUp, kDown, kNearest };

  bool saturate = true;
  /// For powers of two. The other floats round to the nearest, and ties to even.
  Direction direction = Direction::kUp;
};

/// ONNX's Cast of an ordinary tensor.
Typed convert(Expr x, const ElementType& to, const Rounding& rounding = {});

Datum narrow_constant(graph::Builder& builder, const NarrowTensor& tensor);

}  // namespace ingot::onnx
