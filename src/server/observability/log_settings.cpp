#include "server/observability/log_settings.h"

#include <strings.h>

#include <limits>
#include <mutex>
#include <string>

#include "core/fail.h"
#include "core/log_output.h"
#include "server/protocol/request_builder.h"

namespace ingot::server {
namespace {

constexpr std::pair<const char*, log::Level> kSwitches[] = {{"log_info", log::Level::kInfo},
                                                            {"log_warning", log::Level::kWarning},
                                                            {"log_error", log::Level::kError}};

constexpr std::pair<const char*, log::Format> kFormats[] = {{"default", log::Format::kDefault},
                                                            {"ISO8601", log::Format::kIso8601},
                                                            {"json", log::Format::kJson}};
using NamedFormat = decltype(&kFormats[0]);

/// What the log itself does not keep.
struct {
  std::mutex mutex;
  std::optional<std::uint64_t> verbose_level;
  NamedFormat format = kFormats;
  std::string file;
} chosen;

log::Level level_of(std::string_view key) {
  for (const auto& [name, level] : kSwitches) {
    if (key == name) return level;
  }
  fail(Code::kInvalidArgument,
       "there is no log setting '{}': expected log_info, log_warning, log_error, "
       "log_verbose_level or log_format",
       key);
}

NamedFormat format_of(const Parameter& value) {
  const auto* text = std::get_if<std::string>(&value);
  for (const auto& format : kFormats) {
    if (text != nullptr && strcasecmp(text->c_str(), format.first) == 0) return &format;
  }
  fail(Code::kInvalidArgument, "log_format: expected 'default', 'ISO8601' or 'json', got '{}'",
       std::visit([](const auto& held) { return fmt::to_string(held); }, value));
}

}  // namespace

Parameters update_log_settings(const Parameters& changes) {
  const std::scoped_lock lock(chosen.mutex);
  std::map<log::Level, bool> switches;
  std::optional<std::uint64_t> verbose_level = chosen.verbose_level;
  NamedFormat format = chosen.format;
  for (const auto& [key, value] : changes) {
    if (key == "log_file") {
      // Triton's words.
      fail(Code::kUnsupported, "log file location can not be updated through network protocol");
    } else if (key == "log_format") {
      format = format_of(value);
    } else if (key == "log_verbose_level") {
      // gRPC returns it in 32 bits.
      verbose_level =
          std::min<std::uint64_t>(as_count(key, value), std::numeric_limits<std::uint32_t>::max());
      switches[log::Level::kDebug] = *verbose_level > 0;
    } else {
      const log::Level level = level_of(key);
      switches[level] = as_flag(key, value);
    }
  }

  for (const auto& [level, on] : switches) log::switch_level(level, on);
  log::set_format(format->second);
  chosen.verbose_level = verbose_level;
  chosen.format = format;

  Parameters settings = {
      {"log_file", chosen.file},
      {"log_format", std::string(format->first)},
      {"log_verbose_level", verbose_level.value_or(log::is_on(log::Level::kDebug) ? 1 : 0)}};
  for (const auto& [name, level] : kSwitches) settings[name] = log::is_on(level);
  return settings;
}

void log_to_file(const std::filesystem::path& path) {
  const std::scoped_lock lock(chosen.mutex);
  log::append_to(path.string());
  chosen.file = path.string();
}

}  // namespace ingot::server
