#pragma once

#include <string>
#include <string_view>

namespace ingot {

/// With U+FFFD for what is not UTF-8.
std::string as_utf8(std::string_view text);

constexpr std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  return text.starts_with(kMark) ? text.substr(kMark.size()) : text;
}

}  // namespace ingot
