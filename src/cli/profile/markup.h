#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "cli/printable.h"

namespace ingot::cli {

/// HTML that is built from literal formats. Every string that is put into one is escaped, for text
/// and for quoted attributes alike, so that a name cannot become markup by an oversight.
class Markup {
 public:
  template <typename... Arguments>
  void add(const char* format, const Arguments&... arguments) {
    html_ += fmt::format(fmt::runtime(format), safe(arguments)...);
  }

  [[nodiscard]] const std::string& html() const { return html_; }

 private:
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  static Number safe(Number number) {
    return number;
  }
  static const std::string& safe(const Markup& markup) { return markup.html_; }
  static std::string safe(std::string_view text) {
    std::string result;
    for (const char letter : printable(text)) {
      const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
      result += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
    }
    return result;
  }

  std::string html_;
};

}  // namespace ingot::cli
