#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace ingot::onnx {

/// The files that the ONNX bytes in `model` keep weights in, sorted by their names in the model
/// and without repeats. `origin` is as for import_model. Throws if the bytes are no ONNX model, or
/// a file is missing or outside the model's folder.
std::vector<std::filesystem::path> external_data_files(std::span<const std::byte> model,
                                                       const std::filesystem::path& origin);

}  // namespace ingot::onnx
