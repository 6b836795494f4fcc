#pragma once

#include <filesystem>

#include "ingot_onnx.pb.h"
#include "onnx/serving/serving_model.h"

namespace ingot::onnx {

/// Gives `graph` the outputs that `request` asks for, each with a type and a shape. `model` and
/// `origin`, where the graph came from, are as for import_model.
void set_outputs(proto::GraphProto& graph, const ServingRequest& request,
                 const std::filesystem::path& model, const std::filesystem::path& origin);

}  // namespace ingot::onnx
