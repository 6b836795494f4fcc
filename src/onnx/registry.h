// The operators that Ingot has. Each file in ops/ ends with the table of its family.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "onnx/node.h"

namespace ingot::onnx {

/// A node's outputs, in order. It may stop after the last that is needed.
struct Outputs {
  // NOLINTBEGIN(*-explicit-constructor)
  Outputs(Expr only) : values{only.value()} {}
  Outputs(std::initializer_list<Expr> all) : values(values_of(all)) {}
  Outputs(Values all) : values(std::move(all)) {}
  // NOLINTEND(*-explicit-constructor)

  Values values;
};

struct Operator {
  std::string_view name;
  Outputs (*expand)(Node&);
};

struct OpsetRange {
  std::int64_t oldest;
  std::int64_t newest;
};

/// Null if Ingot does not have it.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// The versions of a domain that the operators were written for, if it has any.
std::optional<OpsetRange> supported_opsets(std::string_view domain);

using Operators = std::span<const Operator>;
Operators activation_operators();
Operators control_flow_operators();
Operators convolution_operators();
Operators creation_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators matmul_operators();
Operators ml_operators();
Operators movement_operators();
Operators normalization_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators reduction_operators();
Operators resize_operators();
Operators shape_operators();

}  // namespace ingot::onnx
