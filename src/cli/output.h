#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace ingot::cli {

using Json = nlohmann::ordered_json;

inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// A model's names may hold anything, which must not drive the terminal.
inline std::string printable(std::string_view text) {
  std::string result;
  for (const unsigned char byte : text) {
    result += byte < ' ' ? fmt::format("\\x{:02x}", byte) : std::string(1, static_cast<char>(byte));
  }
  return result;
}

}  // namespace ingot::cli
