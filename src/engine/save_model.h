#pragma once

#include <filesystem>

#include "engine/source.h"
#include "onnx/serving/serving_model.h"

namespace ingot {

/// Writes `source` as it is to be served, and makes the folder if need be. One rename replaces what
/// was at `path`: a model of over 2 GB gets a file of data under a new name, and only afterwards is
/// that of an earlier save removed. The source's own data is never touched.
void save_model(const Source& source, const onnx::ServingRequest& request,
                const std::filesystem::path& path);

}  // namespace ingot
