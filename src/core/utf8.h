#pragma once

#include <string>
#include <string_view>

namespace ingot {

/// With U+FFFD for what is not UTF-8.
std::string as_utf8(std::string_view text);

}  // namespace ingot
