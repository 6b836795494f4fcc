#include "cli/serve/triton_settings.h"

#include <strings.h>

#include <algorithm>
#include <array>

#include "cli/flag_values.h"
#include "core/fail.h"
#include "server/backends/python/settings.h"

namespace ingot::cli {
namespace {

struct Setting {
  std::string_view group;
  std::string_view key;
  std::string_view value;
};

Setting parse_setting(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    fail(Code::kInvalidArgument, "expected [GROUP,]KEY=VALUE, got '{}'", text);
  }
  Setting setting{.key = text.substr(0, equals), .value = text.substr(equals + 1)};
  if (const std::size_t comma = setting.key.find(','); comma != std::string_view::npos) {
    setting.group = setting.key.substr(0, comma);
    setting.key.remove_prefix(comma + 1);
  }
  return setting;
}

/// Leaves the value out, as it may be a password.
void ignore(std::string_view flag, std::string_view text, ServeCall& call) {
  call.ignored.push_back(fmt::format("{} {}", flag, text.substr(0, text.find('='))));
}

std::int64_t parse_size(const Setting& setting, std::int64_t most) {
  const std::int64_t size = parse_integer(setting.value);
  if (size < 0 || size > most) {
    fail(Code::kInvalidArgument, "{} must be from 0 to {}, got {}", setting.key, most, size);
  }
  return size;
}

/// The protocol's name for a level that Triton's command line also takes under older ones.
std::string trace_level(std::string_view given) {
  std::string level(given);
  const auto is_level = [&](const char* name) { return strcasecmp(level.c_str(), name) == 0; };
  if (std::ranges::any_of(std::array{"min", "max", "true", "on"}, is_level)) return "TIMESTAMPS";
  return is_level("false") ? "OFF" : level;
}

/// False for a key that means nothing here, such as those that size Triton's shared memory.
bool apply_python_setting(const Setting& setting, server::PythonOptions& options) {
  const auto limit = [&] { return server::parse_time_limit(setting.key, setting.value); };
  if (setting.key == "interpreter") {
    if (setting.value.empty()) fail(Code::kInvalidArgument, "interpreter needs a program's path");
    options.interpreter = setting.value;
  } else if (setting.key == "execute-timeout-seconds") {
    options.execute_timeout = limit();
  } else if (setting.key == "start-timeout-seconds") {
    options.start_timeout = limit();
  } else if (setting.key == "finalize-timeout-seconds" || setting.key == "stub-timeout-seconds") {
    options.finalize_timeout = limit();
  } else {
    return false;
  }
  return true;
}

}  // namespace

void apply_backend_config(std::string_view text, ServeCall& call) {
  const Setting setting = parse_setting(text);
  if (setting.key == "default-max-batch-size" &&
      (setting.group.empty() || setting.group == "onnxruntime")) {
    call.server.models.loader.max_batch_size = parse_size(setting, INT32_MAX);
  } else if (setting.group != "python" ||
             !apply_python_setting(setting, call.server.models.loader.python)) {
    ignore("--backend-config", text, call);
  }
}

void apply_cache_config(std::string_view text, ServeCall& call) {
  const Setting setting = parse_setting(text);
  if (setting.group == "local" && setting.key == "size") {
    call.server.cache_size = parse_size(setting, INT64_MAX);
  } else {
    ignore("--cache-config", text, call);
  }
}

void settle_trace_config(ServeCall& call) {
  server::TraceSettings& trace = call.server.trace;
  const bool for_another_mode = std::ranges::count(call.ignored, "--trace-config mode") > 0;
  if (for_another_mode && !trace.contains("trace_file") && trace.erase("trace_level") > 0) {
    call.ignored.emplace_back("--trace-config level without triton,file");
  }
}

void apply_trace_config(std::string_view text, ServeCall& call) {
  struct Name {
    std::string_view group;
    std::string_view key;
    const char* in_protocol;
  };
  constexpr Name kNames[] = {{"", "level", "trace_level"},
                             {"", "rate", "trace_rate"},
                             {"", "count", "trace_count"},
                             {"triton", "file", "trace_file"},
                             {"triton", "log-frequency", "log_frequency"}};

  const Setting setting = parse_setting(text);
  const Name* name = std::ranges::find_if(kNames, [&](const Name& known) {
    return known.group == setting.group && known.key == setting.key;
  });
  if (name != std::end(kNames)) {
    std::vector<std::string>& values = call.server.trace[name->in_protocol];
    const bool is_level = name->key == "level";
    if (!is_level) values.clear();
    values.push_back(is_level ? trace_level(setting.value) : std::string(setting.value));
  } else if (text != "mode=triton") {
    ignore("--trace-config", text, call);
  }
}

}  // namespace ingot::cli
