#pragma once

#include <cstddef>
#include <string_view>

namespace ingot {

/// Levenshtein's, blind to letter case. For suggesting what a misspelt name meant.
std::size_t edit_distance(std::string_view a, std::string_view b);

}  // namespace ingot
