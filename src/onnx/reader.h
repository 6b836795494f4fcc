#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "onnx/model.h"

namespace ingot::onnx {

namespace proto {
class GraphProto;
}

/// Reads and checks the ONNX file at `model`, external data included. `origin` is as for
/// import_model. Each weight is in memory once.
ModelDef read_model(const std::filesystem::path& model, const std::filesystem::path& origin);

/// The same for a graph in memory, whose tensors it takes out of `message`.
GraphDef read_graph(proto::GraphProto& message);

/// ONNX's name for an element type, such as "FLOAT8E5M2".
std::string element_type_name(std::int64_t number);

}  // namespace ingot::onnx
