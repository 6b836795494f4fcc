// What can be told of a node from ONNX's standard alone, with no help from the importer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "onnx/builder/signature.h"

namespace ingot::onnx {

/// A tensor's type, as far as it is known.
struct PartialType {
  int element = 0;                   ///< ONNX's number, or 0.
  std::optional<graph::Dims> shape;  ///< Nothing if not even the rank is known.
};

/// One for each input of a node. Nothing is known of one that is left out.
using InputTypes = std::vector<PartialType>;

/// Such as "float32".
std::string element_name(std::int64_t element);

/// Throws unless the node has as many inputs and outputs as it may, with none left out that is
/// not optional.
void check_arity(const proto::NodeProto& node, const Signature& signature);
/// Throws unless the inputs have types that the operator takes, and that match where they must.
void check_input_types(const proto::NodeProto& node, const Signature& signature,
                       const InputTypes& inputs);
void check_output_type(const Signature& signature, int index, std::int64_t element);

/// The type of an output of a node that the importer cannot expand. Most extents are new symbols.
PartialType estimate_output(const proto::NodeProto& node, const Signature& signature,
                            const InputTypes& inputs, int index, graph::Symbols& symbols);

}  // namespace ingot::onnx
