#pragma once

#include <charconv>
#include <string_view>
#include <system_error>

namespace ingot {

/// Returns whether all of `text` is a number that `T` can hold. If not, `value` is unspecified.
template <typename T>
[[nodiscard]] bool parse_whole(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace ingot
