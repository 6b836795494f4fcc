#include "server/config/config.h"

#include "core/log.h"

namespace ingot::server {

void Config::refuse(std::string_view field, std::string_view reason) const {
  throw Error(Code::kUnsupported, about(field, reason));
}

void Config::warn(std::string_view field, std::string_view message) const {
  if (is_silent()) return;
  const auto [text, is_new] = warnings_->insert(about(field, message));
  if (is_new) log::warning("{}", *text);
}

Config Config::silent() const {
  Config copy = *this;
  copy.warnings_ = nullptr;
  return copy;
}

std::string Config::about(std::string_view field, std::string_view message) const {
  // A field that is missing is blamed on what should hold it.
  for (std::string_view path = field;;) {
    if (const auto found = source_.positions.find(path); found != source_.positions.end()) {
      const auto [line, column] = found->second;
      return fmt::format("{}:{}:{}: {} {}", source_.name, line, column, field, message);
    }
    const std::size_t last = path.find_last_of(".[");
    if (last == std::string_view::npos) break;
    path = path.substr(0, last);
  }
  return fmt::format("{}: {} {}", source_.name, field, message);
}

}  // namespace ingot::server
