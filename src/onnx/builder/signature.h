// What the ONNX standard says of each operator, whether or not Ingot compiles it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ingot_onnx.pb.h"

namespace ingot::onnx {

/// The version of ai.onnx.ml in the models that the builder makes.
inline constexpr std::int64_t kMlOpset = 5;

/// An input or an output.
struct OperandSpec {
  enum Arity : std::uint8_t { kSingle, kOptional, kVariadic };

  std::string_view name;
  std::string_view variable;  ///< Operands that share one have the same type. May be empty.
  std::uint64_t types;        ///< A bit for the number of each element type that it may hold.
  Arity arity;

  [[nodiscard]] bool allows(std::int64_t type) const {
    return type > 0 && type < 64 && (types >> type & 1) != 0;
  }
};

struct OperandSpecs {
  std::span<const OperandSpec> formal;
  std::size_t fewest;

  [[nodiscard]] bool variadic() const {
    return !formal.empty() && formal.back().arity == OperandSpec::kVariadic;
  }
  /// The last may repeat.
  const OperandSpec& operator[](std::size_t index) const {
    return formal[std::min(index, formal.size() - 1)];
  }
};

struct AttributeSpec {
  std::string_view name;
  proto::AttributeProto::AttributeType type;
  bool required;
  std::int64_t default_integer;
};

struct Signature {
  std::string_view name;
  std::string_view domain;
  std::int64_t since;
  bool deprecated;
  OperandSpecs inputs;
  OperandSpecs outputs;
  std::span<const AttributeSpec> attributes;
};

/// The operator as it is in `opset` of ai.onnx, or in kMlOpset. Throws if it is not there.
const Signature& find_signature(std::string_view name, std::int64_t opset);

/// The oldest version of the file format that has `opset`. Throws for an opset that Ingot lacks.
std::int64_t ir_version(std::int64_t opset);

/// An integer attribute of `node`, or else its default, or else 0.
std::int64_t integer_attribute(const proto::NodeProto& node, const Signature& signature,
                               std::string_view name);
/// Null if `node` lacks it.
const proto::AttributeProto* find_attribute(const proto::NodeProto& node, std::string_view name);

}  // namespace ingot::onnx
