#pragma once

#include <filesystem>

namespace ingot::cli {

/// Whether a model is an .ingot file: by its name, so that a damaged one is reported as such, or
/// else by its first bytes.
bool is_executable(const std::filesystem::path& path);

/// Whether it is another framework's file or folder, by its contents.
bool needs_conversion(const std::filesystem::path& path);

}  // namespace ingot::cli
