#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <strings.h>

#include <atomic>
#include <cstdlib>
#include <optional>

namespace ingot::log {
namespace {

std::atomic<Level> default_level = Level::kInfo;
std::atomic<void (*)(Level, std::string_view)> redirected = nullptr;

spdlog::logger& stderr_logger() {
  // Never destroyed, as other threads may log while the process exits.
  static auto* const logger = [] {
    auto* made =
        new spdlog::logger("ingot", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$: %v");
    made->set_level(spdlog::level::trace);
    return made;
  }();
  return *logger;
}

std::optional<Level> level_from_environment() {
  const char* text = std::getenv("INGOT_LOG_LEVEL");
  if (text == nullptr || text[0] == '\0') return {};
  constexpr std::pair<const char*, Level> kNames[] = {
      {"debug", Level::kDebug},     {"info", Level::kInfo},   {"warn", Level::kWarning},
      {"warning", Level::kWarning}, {"error", Level::kError}, {"off", Level::kOff}};
  for (const auto& [name, named] : kNames) {
    if (strcasecmp(text, name) == 0) return named;
  }
  write(
      Level::kWarning,
      fmt::format("INGOT_LOG_LEVEL: expected debug, info, warning, error or off, got '{}'", text));
  return {};
}

}  // namespace

void set_default_level(Level level) { default_level = level; }

Level level() {
  static const std::optional<Level> chosen = level_from_environment();
  return chosen.value_or(default_level);
}

void redirect(void (*sink)(Level, std::string_view)) { redirected = sink; }

void write(Level level, std::string_view message) {
  if (const auto sink = redirected.load()) {
    sink(level, message);
    return;
  }
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err,
                                                   spdlog::level::off};
  stderr_logger().log(kLevels[static_cast<int>(level)],
                      spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace ingot::log
