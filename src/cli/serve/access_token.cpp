#include "cli/serve/access_token.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>
#include <string_view>

#include "core/fail.h"
#include "core/utf8.h"
#include "engine/file.h"

namespace ingot::cli {
namespace {

constexpr std::size_t kMaxTokenSize = 4096;

}  // namespace

std::string checked_token(std::string_view text, std::string_view source) {
  constexpr std::string_view kSpace = " \t\r\n";
  const bool too_long = text.size() > kMaxTokenSize;
  text = without_byte_order_mark(text);
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (text.empty() || too_long ||
      !std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; })) {
    fail(Code::kInvalidArgument, "{} must hold a token of 1 to {} ASCII characters, without spaces",
         source, kMaxTokenSize);
  }
  return std::string(text);
}

std::string read_access_token(const std::filesystem::path& file) {
  File source(file);
  std::array<char, kMaxTokenSize + 1> buffer;
  std::size_t size = 0;
  while (const std::size_t more =
             source.read(std::as_writable_bytes(std::span(buffer).subspan(size)))) {
    size += more;
  }
  return checked_token({buffer.data(), size}, fmt::format("'{}'", source.name()));
}

std::string access_token_from_environment() {
  const char* token = std::getenv("INGOT_ACCESS_TOKEN");
  return token == nullptr ? "" : checked_token(token, "INGOT_ACCESS_TOKEN");
}

}  // namespace ingot::cli
