#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace ingot {

/// Such as "0.1.0".
std::string_view version();

/// The Python package `ingot`, which has this library in its lib/.
const std::filesystem::path& package_folder();

/// A program in the package's bin/.
std::filesystem::path packaged_program(std::string_view name);

/// The Python that the package is installed in, if it can be found.
std::optional<std::filesystem::path> package_interpreter();

}  // namespace ingot
