#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/ansicolor_sink.h>
#include <strings.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>
#include <optional>
#include <system_error>

#include "core/fail.h"
#include "core/log_output.h"

namespace ingot::log {
namespace {

std::atomic<Level> default_level = Level::kInfo;
std::atomic<void (*)(Level, std::string_view)> redirected = nullptr;
std::atomic<bool> goes_to_file = false;
std::atomic<bool> is_formatted = false;
// Sets of levels.
std::atomic<unsigned> switched_on = 0;
std::atomic<unsigned> switched_off = 0;

unsigned bit_of(Level level) { return 1U << static_cast<int>(level); }

/// Indents the later lines and escapes other control characters, so that no part of a message can
/// pass for another message or steer a terminal.
std::string as_text(std::string_view message) {
  std::string text;
  for (std::size_t i = 0; i < message.size(); ++i) {
    const auto byte = static_cast<unsigned char>(message[i]);
    const auto next = static_cast<unsigned char>(i + 1 < message.size() ? message[i + 1] : 0);
    if (byte == '\n') {
      text += "\n  ";
    } else if ((byte < ' ' && byte != '\t') || byte == 0x7f) {
      text += fmt::format("\\x{:02x}", byte);
    } else if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {
      text += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      text += message[i];
    }
  }
  return text;
}

std::string as_json(std::string_view message) {
  return nlohmann::json(message).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

class Output {
 public:
  static Output& instance() {
    // Never destroyed, as other threads may log while the process exits.
    static auto* const output = new Output;
    return *output;
  }

  void set_format(Format format) {
    const std::scoped_lock lock(mutex_);
    format_ = format;
    logger_.reset();
  }

  /// Takes `file` over.
  void set_file(std::FILE* file) {
    const std::scoped_lock lock(mutex_);
    logger_.reset();
    if (file_ != stderr) std::fclose(file_);
    file_ = file;
  }

  void write(Level level, std::string_view message) {
    constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                     spdlog::level::warn, spdlog::level::err,
                                                     spdlog::level::off};
    const std::scoped_lock lock(mutex_);
    const std::string text = format_ == Format::kJson ? as_json(message) : as_text(message);
    logger().log(kLevels[static_cast<int>(level)], spdlog::string_view_t(text));
  }

 private:
  spdlog::logger& logger() {
    constexpr const char* kPatterns[] = {
        "%Y-%m-%d %H:%M:%S.%e %^%l%$: %v", "%Y-%m-%dT%H:%M:%S.%eZ %^%l%$: %v",
        R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})"};
    using Sink = spdlog::sinks::ansicolor_sink<spdlog::details::console_mutex>;
    if (logger_) return *logger_;
    spdlog::logger& made =
        logger_.emplace("ingot", std::make_shared<Sink>(file_, spdlog::color_mode::automatic));
    made.set_pattern(kPatterns[static_cast<int>(format_)], format_ == Format::kDefault
                                                               ? spdlog::pattern_time_type::local
                                                               : spdlog::pattern_time_type::utc);
    made.set_level(spdlog::level::trace);
    return made;
  }

  std::mutex mutex_;
  Format format_ = Format::kDefault;
  std::FILE* file_ = stderr;
  std::optional<spdlog::logger> logger_;
};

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

unsigned shown_levels() {
  static const std::optional<Level> chosen = level_from_environment();
  const unsigned from_least = ~(bit_of(chosen.value_or(default_level)) - 1);
  return (from_least | switched_on) & ~switched_off;
}

}  // namespace

void set_default_level(Level level) { default_level = level; }

Level level() { return static_cast<Level>(std::countr_zero(shown_levels())); }

void switch_level(Level level, bool on) {
  (on ? switched_on : switched_off) |= bit_of(level);
  (on ? switched_off : switched_on) &= ~bit_of(level);
}

bool is_switched_on(Level level) { return (switched_on & bit_of(level)) != 0; }

bool is_on(Level level) { return (shown_levels() & bit_of(level)) != 0; }

void set_format(Format format) {
  Output::instance().set_format(format);
  is_formatted = format != Format::kDefault;
}

void append_to(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "ae");
  if (file == nullptr) {
    fail(Code::kInvalidArgument, "cannot open the log file '{}': {}", path,
         std::generic_category().message(errno));
  }
  Output::instance().set_file(file);
  goes_to_file = true;
}

void redirect(void (*sink)(Level, std::string_view)) { redirected = sink; }

void write(Level level, std::string_view message) {
  if (const auto sink = redirected.load(); sink != nullptr && !goes_to_file && !is_formatted) {
    sink(level, message);
  } else {
    write_unredirected(level, message);
  }
}

void write_unredirected(Level level, std::string_view message) {
  Output::instance().write(level, message);
}

}  // namespace ingot::log
