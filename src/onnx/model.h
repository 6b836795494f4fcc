// An ONNX model as plain data, so that only the reader needs protobuf. Copies share tensors'
// memory.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::onnx {

struct GraphDef;

/// Something valid that Ingot cannot hold. It is an error only once an output needs it.
struct Unsupported {
  std::string what;  ///< Such as "a tensor of type COMPLEX64".
};

/// A tensor of a type that no DType matches, such as INT4 or FLOAT8E4M3FN.
struct NarrowTensor {
  std::int32_t type = 0;  ///< Numbered as in ONNX's TensorProto.DataType.
  Tensor codes;           ///< uint8: the bits of one element in the low end of each.
};

/// A tensor as a file stores it. One of strings is DType::kBytes.
using StoredTensor = std::variant<Unsupported, Tensor, NarrowTensor>;

/// In a function's body, stands for one of the caller's attributes.
struct AttributeReference {
  std::string name;
};

using Attribute =
    std::variant<std::int64_t, float, std::string, Tensor, std::shared_ptr<const GraphDef>,
                 std::vector<std::int64_t>, std::vector<float>, std::vector<std::string>,
                 NarrowTensor, AttributeReference, Unsupported>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The version of each domain. The default domain is "", here and in nodes.
using Opsets = std::map<std::string, std::int64_t, std::less<>>;

struct NodeDef {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name is an absent operand, as in `outputs`.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::optional<std::int64_t> stage;  ///< Of a pipeline; in the metadata, under kStageKey.
};

inline constexpr const char* kStageKey = "ingot.stage";
/// An attribute that the importer gives each Dropout of a model that trains: 1 in a training step,
/// and 0 in an evaluation.
inline constexpr const char* kDropoutTrains = "ingot.trains";

struct InputDef {
  std::string name;
  std::variant<Unsupported, DType> dtype;
  std::optional<std::vector<Extent>> shape;  ///< Nothing if not even the rank is declared.
};

struct Initializer {
  std::string name;
  StoredTensor value;
};

/// The types that a file declares for anything but inputs are often wrong, and are not kept.
struct GraphDef {
  std::vector<InputDef> inputs;
  std::vector<Initializer> initializers;
  std::vector<NodeDef> nodes;
  std::vector<std::string> outputs;
};

struct FunctionDef {
  std::string name;
  std::string domain;
  std::string overload;
  Opsets opsets;
  std::vector<std::string> attribute_names;  ///< Those in `defaults` too.
  Attributes defaults;
  GraphDef body;
};

struct ModelDef {
  Opsets opsets;
  GraphDef graph;
  std::vector<FunctionDef> functions;
};

}  // namespace ingot::onnx
