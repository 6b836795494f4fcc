#pragma once

#include <filesystem>
#include <string_view>

namespace ingot {

/// Such as "0.1.0".
std::string_view version();

/// A program in the bin/ folder beside this library's lib/.
std::filesystem::path packaged_program(std::string_view name);

}  // namespace ingot
