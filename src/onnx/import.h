#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ingot/compile_options.h"
#include "onnx/model.h"

namespace ingot::onnx {

/// Reads the ONNX file at `model` and expands it into primitives, applying the dims, shapes and
/// constants of `options`. `origin` is the model's own path, which messages name and external
/// data is relative to; it is empty if the model came as bytes. `anchors`, if there are any,
/// take the place of the model's outputs.
graph::Module import_model(const std::filesystem::path& model, const std::filesystem::path& origin,
                           const CompileOptions& options,
                           const std::vector<std::string>& anchors = {});

/// The same for a model that has been read. `parameters` follow its inputs, and take the place of
/// the initializers of their names.
graph::Module import_definition(
    const ModelDef& definition, const CompileOptions& options,
    const std::vector<std::pair<std::string, graph::Type>>& parameters = {});

}  // namespace ingot::onnx
