// The process's log. Safe from many threads at once.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <utility>

namespace ingot::log {

enum class Level : std::uint8_t { kDebug, kInfo, kWarning, kError, kOff };

/// The least level that is logged while INGOT_LOG_LEVEL is unset. It starts as kInfo.
void set_default_level(Level level);
/// INGOT_LOG_LEVEL's, if that is set.
[[nodiscard]] Level level();
[[nodiscard]] bool is_on(Level level);

/// Sends messages to `sink`, on the thread that logs, instead of to stderr. Null undoes this.
void redirect(void (*sink)(Level level, std::string_view message));

/// Whether or not the level is on.
void write(Level level, std::string_view message);

template <Level kLevel>
struct Writer {
  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) const {
    if (is_on(kLevel)) write(kLevel, fmt::format(format, std::forward<Args>(args)...));
  }
};

inline constexpr Writer<Level::kDebug> debug;
inline constexpr Writer<Level::kInfo> info;
inline constexpr Writer<Level::kWarning> warning;
inline constexpr Writer<Level::kError> error;

}  // namespace ingot::log
