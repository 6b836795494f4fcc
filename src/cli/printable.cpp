#include "cli/printable.h"

#include <fmt/format.h>

#include <boost/locale/encoding_utf.hpp>
#include <cstdint>

#include "core/utf8.h"

namespace ingot::cli {

std::string printable(std::string_view text) {
  using boost::locale::conv::utf_to_utf;
  std::string result;
  for (const char32_t letter : utf_to_utf<char32_t>(as_utf8(text))) {
    const std::uint32_t code = letter;
    if (code < 0x20 || (code >= 0x7F && code < 0xA0)) {
      result += fmt::format("\\x{:02x}", code);
    } else if ((code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069)) {
      result += fmt::format("\\u{:04x}", code);  // Line breaks and changes of direction.
    } else {
      result += utf_to_utf<char>(&letter, &letter + 1);
    }
  }
  return result;
}

}  // namespace ingot::cli
