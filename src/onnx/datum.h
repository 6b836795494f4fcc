// What a name in a model stands for while the model is imported. The IR has only tensors of
// numbers, so anything else is spelt out in those.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "onnx/expr.h"

namespace ingot::onnx {

/// What the importer knows of a value that is not a plain tensor. It never changes once made.
class Object {
 public:
  virtual ~Object() = default;
  /// For messages, such as "a sequence".
  [[nodiscard]] virtual std::string describe() const = 0;
  /// If a model may return such a value, as its datum's tensor: the labels that go with that.
  [[nodiscard]] virtual std::optional<graph::OutputLabels> labels() const { return {}; }
};

/// One of four things:
/// - a plain tensor, which is `value` alone;
/// - a tensor of codes, with an `object` that tells what they mean (strings, 4-bit integers);
/// - a container, which is `object` alone (a sequence, an optional);
/// - an absent operand, which has neither.
struct Datum {
  // NOLINTBEGIN(*-explicit-constructor)
  Datum(graph::Value* tensor = nullptr) : value(tensor) {}
  Datum(Expr tensor) : value(tensor.value()) {}
  // NOLINTEND(*-explicit-constructor)
  Datum(graph::Value* codes, std::shared_ptr<const Object> meaning)
      : value(codes), object(std::move(meaning)) {}

  [[nodiscard]] bool is_absent() const { return value == nullptr && object == nullptr; }
  /// Null unless the object is a `T`.
  template <typename T>
  [[nodiscard]] const T* as() const {
    return dynamic_cast<const T*>(object.get());
  }

  graph::Value* value;
  std::shared_ptr<const Object> object;
};

using Data = std::vector<Datum>;

}  // namespace ingot::onnx
