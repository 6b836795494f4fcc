#pragma once

#include <string>
#include <string_view>

namespace ingot::cli {

/// A model's names may hold anything, which must not drive the terminal or reorder the text beside
/// them. Gives UTF-8, with such characters written as escapes.
std::string printable(std::string_view text);

}  // namespace ingot::cli
