// What a model's folder holds besides the model: versions, labels and data.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ingot/tensor.h"
#include "server/config/config.h"

namespace ingot::server {

/// A regular file's contents, without a byte-order mark.
std::string read_text(const std::filesystem::path& path);

/// The path of the file that `field` calls `name`, in `subfolder` of the model's folder. Throws if
/// the name leads out of the model's folder. Links are followed, since only its owner makes them.
std::filesystem::path resolve_file(const Config& config, const std::string& field,
                                   const std::filesystem::path& model_folder,
                                   const std::string& subfolder, const std::string& name);

/// The versions that the policy picks from the folder, ascending. Throws if there are none.
std::vector<std::int64_t> versions_to_serve(const Config& config,
                                            const std::filesystem::path& model_folder);

/// As Model::labels.
std::vector<std::vector<std::string>> read_labels(const Config& config,
                                                  const std::filesystem::path& model_folder);

/// From the file that `field` names, which begins with the tensor as the protocol packs it.
Tensor read_tensor(const Config& config, const std::string& field,
                   const std::filesystem::path& path, const TensorSpec& input, Shape shape);

/// Strings are empty.
Tensor zeros(DType dtype, Shape shape);

}  // namespace ingot::server
