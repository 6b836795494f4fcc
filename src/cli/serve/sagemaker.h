// What SageMaker tells a container, by its folders and its environment.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ingot::cli {

constexpr const char* kSageMakerFolder = "/opt/ml/model";
constexpr std::uint16_t kSageMakerPort = 8080;

struct SageMakerSettings {
  std::uint16_t port = kSageMakerPort;
  std::string default_model;
  /// The variables of Triton's image that are set, and have no effect.
  std::vector<std::string> ignored;
};

/// Throws if a variable is malformed, or asks for what the server cannot do.
SageMakerSettings read_sagemaker_environment();

/// The model file in an unpacked archive, or nothing if the folder is a repository. Throws if it is
/// neither. `name`, unless empty, chooses among several files.
std::optional<std::filesystem::path> find_model_file(const std::filesystem::path& folder,
                                                     const std::string& name);

}  // namespace ingot::cli
