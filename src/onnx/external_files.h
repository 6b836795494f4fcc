#pragma once

#include <filesystem>
#include <string>

namespace ingot::onnx {

/// The regular file, with links resolved, that the model at `origin` calls `location`.
/// Throws if it is missing or outside the model's folder.
std::filesystem::path resolve_external_file(const std::filesystem::path& origin,
                                            const std::string& location);

}  // namespace ingot::onnx
