// Which messages the log shows, in what form and where. Safe from many threads at once.
#pragma once

#include <cstdint>
#include <string>

#include "core/log.h"

namespace ingot::log {

enum class Format : std::uint8_t {
  kDefault,  ///< The local time, the level and the message.
  kIso8601,  ///< The same with UTC.
  kJson,     ///< An object on each line, with "time", "level" and "message".
};

/// Messages in any but the default format are not redirected.
void set_format(Format format);

/// Shows or hides one level, whatever level() would otherwise be.
void switch_level(Level level, bool on);
[[nodiscard]] bool is_switched_on(Level level);

/// As write() would if the log were not redirected.
void write_unredirected(Level level, std::string_view message);

/// From now on messages go to the end of this file, and neither to stderr nor to a redirection.
/// Throws if it cannot be opened.
void append_to(const std::string& path);

}  // namespace ingot::log
