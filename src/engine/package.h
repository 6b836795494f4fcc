#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ingot {

/// Such as "0.1.0".
std::string_view version();

/// A program in the bin/ folder beside this library's lib/.
std::filesystem::path packaged_program(std::string_view name);

/// The build ID that the linker gave an ELF program: bytes that differ whenever its code does.
std::string build_id(const std::filesystem::path& program);

}  // namespace ingot
