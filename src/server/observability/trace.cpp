#include "server/observability/trace.h"

#include <strings.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "core/fail.h"
#include "core/parse_whole.h"
#include "server/model.h"
#include "server/observability/trace_file.h"
#include "server/observability/trace_record.h"

namespace ingot::server {
namespace {

using Values = std::vector<std::string>;

/// The requests sampled under one trace_count. If they use it up, the last to end rotates the file.
struct Quota {
  explicit Quota(std::int64_t count) : left(count) {}
  ~Quota() {
    if (file_to_rotate) file_to_rotate->rotate();
  }

  /// -1 for no limit.
  std::int64_t left;
  std::shared_ptr<TraceFile> file_to_rotate;
};

/// The server's settings, or a model's, whose gaps are filled by the server's.
struct Scope {
  std::optional<TraceLevel> level;
  std::optional<std::int64_t> rate;
  std::optional<std::int64_t> log_frequency;
  std::shared_ptr<Quota> quota;
  std::int64_t requests_seen = 0;

  [[nodiscard]] bool is_empty() const { return !level && !rate && !log_frequency && !quota; }
  [[nodiscard]] bool is_on() const { return level && level->is_on(); }
};

std::optional<TraceLevel> parse_level(const Values& values) {
  if (values.empty()) return {};
  TraceLevel level;
  bool off = false;
  for (const std::string& value : values) {
    if (strcasecmp(value.c_str(), "OFF") == 0) {
      off = true;
    } else if (strcasecmp(value.c_str(), "TIMESTAMPS") == 0) {
      level.timestamps = true;
    } else if (strcasecmp(value.c_str(), "TENSORS") == 0) {
      level.tensors = true;
    } else {
      fail(Code::kInvalidArgument, "trace_level: expected OFF, TIMESTAMPS or TENSORS, got '{}'",
           value);
    }
  }
  if (off && level.is_on()) {
    fail(Code::kInvalidArgument, "trace_level: OFF cannot go with another level");
  }
  return level;
}

Values names_of(TraceLevel level) {
  Values names;
  if (level.timestamps) names.emplace_back("TIMESTAMPS");
  if (level.tensors) names.emplace_back("TENSORS");
  if (names.empty()) names.emplace_back("OFF");
  return names;
}

std::optional<std::int64_t> parse_integer(std::string_view key, const Values& values,
                                          std::int64_t least) {
  if (values.empty()) return {};
  std::int64_t number = 0;
  if (values.size() > 1 || !parse_whole(values[0], number) || number < least) {
    fail(Code::kInvalidArgument, "{}: expected one integer, {} or more, got '{}'", key, least,
         fmt::join(values, "', '"));
  }
  return number;
}

void change(Scope& scope, const TraceSettings& changes) {
  for (const auto& [key, values] : changes) {
    if (key == "trace_level") {
      scope.level = parse_level(values);
    } else if (key == "trace_rate") {
      scope.rate = parse_integer(key, values, 1);
    } else if (key == "log_frequency") {
      scope.log_frequency = parse_integer(key, values, 0);
    } else if (key == "trace_count") {
      const std::optional<std::int64_t> count = parse_integer(key, values, -1);
      scope.quota = count ? std::make_shared<Quota>(*count) : nullptr;
    } else if (key == "trace_file") {
      // Triton's words.
      fail(Code::kUnsupported, "trace file location can not be updated through network protocol");
    } else if (key != "trace_mode") {
      fail(Code::kInvalidArgument,
           "there is no trace setting '{}': expected trace_level, trace_rate, trace_count or "
           "log_frequency",
           key);
    } else if (!values.empty() && values != Values{"triton"}) {
      fail(Code::kUnsupported, "trace_mode: only 'triton' is supported, got '{}'",
           fmt::join(values, "', '"));
    }
  }
  scope.requests_seen = 0;
}

/// `changes`, with each cleared setting as `fallback` has it.
TraceSettings restoring(TraceSettings changes, const TraceSettings& fallback) {
  for (const auto& [key, values] : fallback) {
    if (const auto found = changes.find(key); found != changes.end() && found->second.empty()) {
      found->second = values;
    }
  }
  return changes;
}

}  // namespace

class Tracer::State {
 public:
  explicit State(TraceSettings settings) {
    if (const auto file = settings.extract("trace_file"); file && !file.mapped().empty()) {
      path_ = file.mapped().back();
    }
    const TraceSettings defaults = {{"trace_level", {"OFF"}},
                                    {"trace_rate", {"1000"}},
                                    {"trace_count", {"-1"}},
                                    {"log_frequency", {"0"}}};
    initial_ = restoring(std::move(settings), defaults);
    initial_.insert(defaults.begin(), defaults.end());
    update({}, initial_);
    if (!path_.empty()) file_ = std::make_shared<TraceFile>(path_);
  }

  TraceSettings update(std::string_view model, const TraceSettings& changes) {
    const std::scoped_lock lock(mutex_);
    if (!changes.empty() && model.empty()) {
      global_ = changed(global_, restoring(changes, initial_));
    } else if (!changes.empty()) {
      const auto found = models_.find(model);
      Scope scope = changed(found == models_.end() ? Scope{} : found->second, changes);
      models_.insert_or_assign(std::string(model), std::move(scope));
      std::erase_if(models_, [](const auto& entry) { return entry.second.is_empty(); });
    }
    any_on_ = global_.is_on() ||
              std::ranges::any_of(models_, [](const auto& entry) { return entry.second.is_on(); });

    const Scope& scope = scope_of(model);
    return {{"trace_file", {path_}},
            {"trace_mode", {"triton"}},
            {"trace_level", names_of(setting(scope, &Scope::level))},
            {"trace_rate", {std::to_string(setting(scope, &Scope::rate))}},
            {"trace_count", {std::to_string((scope.quota ? scope : global_).quota->left)}},
            {"log_frequency", {std::to_string(setting(scope, &Scope::log_frequency))}}};
  }

  std::shared_ptr<Trace> sample(const Model& model) {
    if (!any_on_.load(std::memory_order_relaxed)) return nullptr;
    std::unique_lock lock(mutex_);
    Scope& scope = scope_of(model.name);
    const TraceLevel level = setting(scope, &Scope::level);
    std::shared_ptr<Quota>& quota = (scope.quota ? scope : global_).quota;
    if (!level.is_on() || quota->left == 0) return nullptr;
    if (++scope.requests_seen % setting(scope, &Scope::rate) != 0) return nullptr;

    auto done = [file = file_, held = quota, per_file = setting(scope, &Scope::log_frequency)](
                    std::string elements) { file->append(std::move(elements), per_file); };
    if (quota->left > 0) --quota->left;
    if (quota->left == 0) {
      quota->file_to_rotate = file_;
      quota = std::make_shared<Quota>(0);
    }
    lock.unlock();
    return record_trace(model, level, std::move(done));
  }

 private:
  [[nodiscard]] Scope changed(Scope scope, const TraceSettings& changes) const {
    change(scope, changes);
    if (scope.is_on() && path_.empty()) {
      fail(Code::kInvalidArgument,
           "tracing needs a file: start the server with --trace-config triton,file=FILE");
    }
    return scope;
  }

  Scope& scope_of(std::string_view model) {
    const auto found = models_.find(model);
    return found == models_.end() ? global_ : found->second;
  }

  template <typename T>
  T setting(const Scope& scope, std::optional<T> Scope::* member) const {
    return (scope.*member).value_or((global_.*member).value_or(T{}));
  }

  std::string path_;
  std::shared_ptr<TraceFile> file_;
  /// What clearing a global setting brings back.
  TraceSettings initial_;

  std::atomic<bool> any_on_ = false;
  std::mutex mutex_;
  /// It has every setting.
  Scope global_;
  std::map<std::string, Scope, std::less<>> models_;
};

Tracer::Tracer(const TraceSettings& settings) : state_(std::make_unique<State>(settings)) {}

Tracer::~Tracer() = default;

TraceSettings Tracer::update(std::string_view model, const TraceSettings& changes) {
  return state_->update(model, changes);
}

std::shared_ptr<Trace> Tracer::sample(const Model& model) { return state_->sample(model); }

}  // namespace ingot::server
