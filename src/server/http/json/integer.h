#pragma once

#include <fmt/format.h>

#include <string>

namespace ingot::server {

/// Faster than a format string, which is read again for each call.
template <typename Integer>
void append_integer(std::string& json, Integer value) {
  const fmt::format_int digits(value);
  json.append(digits.data(), digits.size());
}

}  // namespace ingot::server
