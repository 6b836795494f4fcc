#include "embedded/embedded_server.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

#include "cli/serve/flags.h"
#include "cli/serve/report.h"
#include "cli/serve/startup.h"
#include "core/fail.h"
#include "core/log.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;
using server::Clock;

constexpr std::string_view kProtocols[] = {"HTTP", "gRPC", "SageMaker", "metrics"};

/// Spares the program a death by SIGPIPE from this thread and those that it starts, which are all
/// of the server's. Where the signal is ignored, a mask would only leak into child processes.
void block_broken_pipes() {
  struct sigaction action{};
  if (sigaction(SIGPIPE, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) return;
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

/// Runs `work` on a thread of its own, which lets go of it before the future is ready.
std::future<void> in_background(std::function<void()> work) {
  std::promise<void> promise;
  std::future<void> future = promise.get_future();
  std::thread([work = std::move(work), promise = std::move(promise)]() mutable {
    block_broken_pipes();
    try {
      std::exchange(work, nullptr)();
    } catch (...) {
      const Error error = server::current_error();
      return promise.set_exception(
          std::make_exception_ptr(Error(error.code(), cli::in_keywords(error.what()))));
    }
    promise.set_value();
  }).detach();
  return future;
}

std::shared_future<void> ready_future() {
  std::promise<void> promise;
  promise.set_value();
  return promise.get_future();
}

/// Whoever asks for a server's log gets what `ingot serve` would write, whatever the program's
/// level is.
void default_to_information(cli::ServeCall& call) {
  const auto verbose = call.log_settings.find("log_verbose_level");
  if (!call.log_file.empty() || call.log_settings.contains("log_format") ||
      (verbose != call.log_settings.end() && std::get<std::uint64_t>(verbose->second) > 0)) {
    for (const char* level : {"log_info", "log_warning", "log_error"}) {
      call.log_settings.emplace(level, true);
    }
  }
}

/// Whether a call is on behalf of a request, which may still be finishing or only warming up.
bool is_nested(const server::Origin& origin) {
  return origin.seat != nullptr || !origin.cancellations.empty();
}

server::ServerOptions without_addresses(server::ServerOptions options) {
  options.http = options.grpc = options.sagemaker = options.metrics = std::nullopt;
  return options;
}

}  // namespace

class EmbeddedServer::State : public std::enable_shared_from_this<State> {
 public:
  State(const cli::Keywords& keywords, const fs::path& python) {
    cli::parse_keywords(keywords, flags_);
    server::LoaderOptions& loader = flags_.server.models.loader;
    if (loader.python.interpreter.empty()) loader.python.interpreter = python;
    loader.compile_settings.progress = [this](std::string_view, double) { check_interruption(); };
    flags_.compile.set_interruption([this] { check_interruption(); });
    default_to_information(flags_);
    in_background([this] { cli::set_up_log(flags_); }).get();
  }

  /// A child of fork() has none of the threads, and the locks may be held for ever.
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }

  /// Destroying an inherited one would wait for the parent's threads, and shut its sockets.
  void keep_for_ever() { kept_ = shared_from_this(); }

  [[nodiscard]] const cli::ServeCall& flags() const { return flags_; }

  std::future<void> start(std::stop_token interruption) {
    require_own_process();
    return in_background([self = shared_from_this(), interruption = std::move(interruption)] {
      if (self->stopping_) self->stopped().wait();
      self->change(interruption, [&] { self->start_now(); });
    });
  }

  std::shared_future<void> stop(std::optional<std::chrono::milliseconds> grace) {
    const Clock::time_point deadline =
        Clock::now() + grace.value_or(flags_.server.drain_time + flags_.server.exit_timeout);
    const std::lock_guard lock(mutex_);
    if (stopping_) return next_stop_;
    in_background([self = shared_from_this(), deadline]() mutable {
      // Whoever waits may expect to be the last owner of the models' functions.
      std::promise<void> end = self->stop_now(deadline);
      self.reset();
      end.set_value();
    });
    stopping_ = true;
    alive_ = false;
    return next_stop_;
  }

  [[nodiscard]] std::shared_future<void> stopped() const {
    const std::lock_guard lock(mutex_);
    return alive_ || stopping_ ? next_stop_ : ready_future();
  }

  [[nodiscard]] bool is_alive() const { return alive_; }

  [[nodiscard]] bool has_run() const {
    const std::shared_lock use(run_mutex_);
    return run_ != nullptr;
  }

  [[nodiscard]] std::optional<int> port(std::string_view protocol) const {
    const auto* const found = std::ranges::find(kProtocols, protocol);
    if (!alive_ || found == std::end(kProtocols)) return {};
    const int port = ports_[found - kProtocols];
    return port == 0 ? std::nullopt : std::optional(port);
  }

  std::future<void> add(NewModel model, std::stop_token interruption) {
    require_change_is_possible();
    check_identity(model);
    return in_background([self = shared_from_this(), model = std::move(model),
                          interruption = std::move(interruption)]() mutable {
      self->change(interruption, [&] { self->add_now(std::move(model)); });
    });
  }

  std::future<void> add_repository(const fs::path& folder, std::stop_token interruption) {
    require_change_is_possible();
    if (folder.empty()) fail(Code::kInvalidArgument, "folder: expected a path");
    return in_background([self = shared_from_this(), whole = fs::absolute(folder),
                          interruption = std::move(interruption)] {
      self->change(interruption, [&] {
        self->loaded().manager().add_repository(whole);
        self->folders_.push_back(whole);
      });
    });
  }

  [[nodiscard]] std::string config(std::string_view name, std::string_view version) const {
    require_own_process();
    if (std::optional<std::string> config = added_config(name, version)) return *config;
    const std::shared_lock use(run_mutex_);
    if (!alive_ || !run_) {
      fail(Code::kNotFound,
           "no model '{}'{}{} has been added. Start the server if it is in a repository", name,
           version.empty() ? "" : " of version ", version);
    }
    return run_->repository().find(name, version)->config_json;
  }

  server::CancellationToken call(server::Call call, const server::Origin& origin,
                                 server::AnswerSink sink) {
    if (is_inherited()) {
      sink({.error = inherited_error()});
      return {};
    }
    if (alive_ || is_nested(origin)) {
      const std::shared_lock use(run_mutex_);
      if (run_) return start_call(run_->service(), std::move(call), origin, std::move(sink));
    }
    sink({.error = Error(Code::kUnavailable, "the server is not running: start it first")});
    return {};
  }

 private:
  static Error inherited_error() {
    return {Code::kUnavailable,
            "the server belongs to the process that this one was forked from: call it over HTTP "
            "or gRPC"};
  }

  void require_own_process() const {
    if (is_inherited()) throw inherited_error();
  }

  /// The caller may be a function that the stop is waiting for.
  void require_change_is_possible() const {
    require_own_process();
    if (stopping_) fail(Code::kUnavailable, "the server is stopping");
  }

  void check_interruption() const {
    if (stopping_) fail(Code::kCancelled, "the server is stopping");
    const std::lock_guard lock(mutex_);
    if (interruption_.stop_requested()) fail(Code::kCancelled, "interrupted while loading");
  }

  void set_interruption(std::stop_token interruption) {
    const std::lock_guard lock(mutex_);
    interruption_ = std::move(interruption);
  }

  void change(const std::stop_token& interruption, const std::function<void()>& action) {
    const std::lock_guard turn(turn_);
    set_interruption(interruption);
    try {
      check_interruption();
      action();
    } catch (...) {
      set_interruption({});
      throw;
    }
    set_interruption({});
  }

  [[nodiscard]] std::optional<std::string> added_config(std::string_view name,
                                                        std::string_view version) const {
    const std::lock_guard lock(mutex_);
    const auto model = configs_.find(name);
    if (model == configs_.end()) return {};
    if (version.empty()) return model->second.rbegin()->second;
    for (const auto& [number, config] : model->second) {
      if (std::to_string(number) == version) return config;
    }
    return {};
  }

  // The rest need `turn_`.

  std::unique_ptr<server::Server> exchange_run(std::unique_ptr<server::Server> run) {
    const std::lock_guard lock(run_mutex_);
    return std::exchange(run_, std::move(run));
  }

  /// The run, which has every model that was added.
  server::Server& loaded() {
    if (run_) return *run_;
    exchange_run(std::make_unique<server::Server>(without_addresses(flags_.server)));
    try {
      server::ModelManager& manager = run_->manager();
      for (const cli::ModelFile& file : flags_.files) cli::add_file(manager, file, flags_.compile);
      for (const server::AddedModel& model : models_) manager.add(model);
      for (const fs::path& folder : folders_) manager.add_repository(folder);
    } catch (...) {
      end_run(Clock::now());
      throw;
    }
    return *run_;
  }

  void end_run(Clock::time_point deadline) {
    if (run_) run_->stop(deadline);
    exchange_run(nullptr);
  }

  void add_now(NewModel given) {
    server::AddedModel model = prepare(std::move(given), flags_.server.models.loader);
    check_interruption();
    server::Server& server = loaded();
    server.manager().add(model);
    const auto served = server.repository().find(model.name, std::to_string(model.version));
    models_.push_back(std::move(model));
    const std::lock_guard lock(mutex_);
    configs_[served->name][served->version] = served->config_json;
  }

  void start_now() {
    if (alive_) return;
    server::Server& server = loaded();
    try {
      server.take_addresses(flags_.server);
      server.manager().start();
      check_interruption();
      cli::apply_exit_on_error(server, flags_);
      server.start();
      // Not `host`, which ingot.pytriton's TritonConfig lacks.
      const char* how_to_open = "set http_address and grpc_address to change that";
      for (const std::string& line : cli::startup_report(server, flags_.server, how_to_open)) {
        log::info("{}", cli::in_keywords(line));
      }
    } catch (...) {
      end_run(Clock::now());
      throw;
    }
    const std::lock_guard lock(mutex_);
    if (stopping_) fail(Code::kCancelled, "the server is stopping");
    for (const auto& listener : server.listeners()) {
      ports_[std::ranges::find(kProtocols, listener.protocol) - kProtocols] =
          listener.front_end->port();
    }
    alive_ = true;
    if (const auto descriptor = std::exchange(flags_.ready_descriptor, std::nullopt)) {
      cli::report_readiness(*descriptor);
    }
  }

  /// Returns what ends the wait for it.
  std::promise<void> stop_now(Clock::time_point deadline) {
    const std::lock_guard turn(turn_);
    end_run(deadline);
    const std::lock_guard lock(mutex_);
    stopping_ = false;
    std::promise<void> end = std::exchange(end_of_stop_, {});
    next_stop_ = end_of_stop_.get_future();
    return end;
  }

  const pid_t process_ = getpid();
  std::shared_ptr<State> kept_;
  cli::ServeCall flags_;

  /// Held for the whole of a change, and only by the thread that was made for it.
  std::mutex turn_;
  std::vector<server::AddedModel> models_;
  std::vector<fs::path> folders_;

  /// Never held for long. The atomics change only under it.
  mutable std::mutex mutex_;
  std::atomic<bool> alive_ = false;
  std::atomic<bool> stopping_ = false;
  std::stop_token interruption_;
  std::promise<void> end_of_stop_;
  std::shared_future<void> next_stop_ = end_of_stop_.get_future();
  /// By kProtocols, or 0. A forked child reads them too.
  std::array<std::atomic<int>, std::size(kProtocols)> ports_ = {};
  /// Of `models_`, which so need not be loaded to be described.
  std::map<std::string, std::map<std::int64_t, std::string>, std::less<>> configs_;

  /// Shared by those who use the run without `turn_`.
  mutable std::shared_mutex run_mutex_;
  /// From the loading of the first model to the stop. It takes its addresses at the start.
  std::unique_ptr<server::Server> run_;
};

EmbeddedServer::EmbeddedServer(const cli::Keywords& keywords, const fs::path& python)
    : state_(std::make_shared<State>(keywords, python)) {}

EmbeddedServer::~EmbeddedServer() {
  if (state_->is_inherited()) {
    state_->keep_for_ever();
  } else if (state_.use_count() > 1 || state_->has_run()) {
    state_->stop({});
  }
}

std::future<void> EmbeddedServer::start(std::stop_token interruption) {
  return state_->start(std::move(interruption));
}

std::shared_future<void> EmbeddedServer::stop(std::optional<std::chrono::milliseconds> grace) {
  return state_->is_inherited() ? ready_future() : state_->stop(grace);
}

std::shared_future<void> EmbeddedServer::stopped() const {
  return state_->is_inherited() ? ready_future() : state_->stopped();
}

bool EmbeddedServer::is_alive() const { return !state_->is_inherited() && state_->is_alive(); }

std::optional<int> EmbeddedServer::port(std::string_view protocol) const {
  return state_->port(protocol);
}

std::future<void> EmbeddedServer::add(NewModel model, std::stop_token interruption) {
  return state_->add(std::move(model), std::move(interruption));
}

std::future<void> EmbeddedServer::add_repository(const fs::path& folder,
                                                 std::stop_token interruption) {
  return state_->add_repository(folder, std::move(interruption));
}

std::string EmbeddedServer::config_json(std::string_view name, std::string_view version) const {
  return state_->config(name, version);
}

server::CancellationToken EmbeddedServer::call(server::Call call, const server::Origin& origin,
                                               server::AnswerSink sink) {
  return state_->call(std::move(call), origin, std::move(sink));
}

std::size_t EmbeddedServer::max_stream_backlog() const {
  return state_->flags().max_stream_backlog;
}

}  // namespace ingot
