#pragma once

#include <filesystem>

namespace ingot::cli {

/// Whether a model is an .ingot file: by its name, so that a damaged one is reported as such, or
/// else by its first bytes.
bool is_executable(const std::filesystem::path& path);

}  // namespace ingot::cli
