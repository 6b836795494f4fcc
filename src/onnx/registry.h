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
  Outputs(Expr only) : data{only} {}
  Outputs(Datum only) : data{std::move(only)} {}
  Outputs(std::initializer_list<Datum> all) : data(all) {}
  Outputs(Data all) : data(std::move(all)) {}
  Outputs(const Values& all) : data(all.begin(), all.end()) {}
  Outputs(const std::vector<Expr>& all) : data(all.begin(), all.end()) {}
  // NOLINTEND(*-explicit-constructor)

  Data data;
};

struct Operator {
  std::string_view name;
  Outputs (*expand)(Node&);
  /// What it refuses, or where it departs from the standard: Markdown for docs/operators.md.
  std::string_view limits = {};
};

using Operators = std::span<const Operator>;

struct Family {
  std::string_view domain;
  std::string_view title;
  Operators (*operators)();
};

struct OpsetRange {
  std::int64_t oldest;
  std::int64_t newest;
};

/// In the order of docs/operators.md.
std::span<const Family> families();
/// Null if Ingot does not have it.
const Operator* find_operator(std::string_view domain, std::string_view name);
/// The versions of a domain that the operators were written for, if it has any.
std::optional<OpsetRange> supported_opsets(std::string_view domain);

Operators activation_operators();
Operators attention_operators();
Operators control_flow_operators();
Operators conversion_operators();
Operators convolution_operators();
Operators creation_operators();
Operators determinant_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators flex_attention_operators();
Operators indexing_operators();
Operators loss_operators();
Operators matmul_operators();
Operators microsoft_attention_operators();
Operators microsoft_distances_operators();
Operators microsoft_fused_operators();
Operators microsoft_normalization_operators();
Operators microsoft_quantized_operators();
Operators microsoft_quantized_products_operators();
Operators microsoft_recurrent_operators();
Operators ml_features_operators();
Operators ml_labels_operators();
Operators ml_linear_operators();
Operators ml_svm_operators();
Operators ml_trees_operators();
Operators movement_operators();
Operators normalization_operators();
Operators optimizer_operators();
Operators optional_operators();
Operators packing_operators();
Operators patches_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators quantized_products_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators sorting_operators();
Operators stateful_operators();
Operators text_operators();
Operators transformer_operators();

}  // namespace ingot::onnx
