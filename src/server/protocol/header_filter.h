#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace re2 {
class RE2;
}

namespace ingot::server {

/// Chooses the headers that reach a model as parameters. Thread-safe.
class HeaderFilter {
 public:
  /// `pattern` is a regular expression, sought anywhere in a name and in any letter case. An empty
  /// one passes nothing. Throws if it is malformed.
  explicit HeaderFilter(const std::string& pattern);

  [[nodiscard]] bool passes_any() const { return pattern_ != nullptr; }
  /// Never true for "authorization", which holds the server's own token.
  [[nodiscard]] bool passes(std::string_view name) const;

 private:
  std::shared_ptr<const re2::RE2> pattern_;
};

}  // namespace ingot::server
