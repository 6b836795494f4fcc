#include "cli/serve/command.h"

#include <semaphore.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "cli/serve/flags.h"
#include "cli/serve/report.h"
#include "cli/serve/startup.h"
#include "core/fail.h"
#include "core/log.h"
#include "server/grpc/grpc_server.h"

namespace ingot::cli {
namespace {

sem_t stop_requested;
std::atomic<bool> stop_is_requested = false;

/// A handler and not sigwait(), which would need the signals blocked in the compiler's process too.
/// It acts once, so the same signal again ends the process.
void catch_stop_signals() {
  sem_init(&stop_requested, 0, 0);
  struct sigaction action{};
  action.sa_handler = [](int) {
    stop_is_requested = true;
    sem_post(&stop_requested);
  };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

void throw_if_stop_requested() {
  if (stop_is_requested) fail(Code::kCancelled, "stopped while loading the models");
}

/// The usual soft limit of 1024 files would come before --max-connections.
void raise_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void load_models(server::Server& server, const ServeCall& call) {
  for (const ModelFile& file : call.files) {
    add_file(server.manager(), file, call.compile);
    throw_if_stop_requested();
  }
  server.manager().start();
  throw_if_stop_requested();
}

void check_default_model(const server::Server& server, const ServeCall& call) {
  std::set<std::string> names;
  for (const server::ModelStatus& status : server.manager().index(/*only_ready=*/false)) {
    // The explicit mode may leave most of a repository alone.
    if (!status.state.empty() || !call.default_model.empty()) names.insert(status.name);
  }
  if (!call.default_model.empty() && !names.contains(call.default_model)) {
    fail(Code::kNotFound, "there is no model '{}' to be the default. The models are '{}'",
         call.default_model, fmt::join(names, "', '"));
  }
  if (call.default_model.empty() && call.as_sagemaker && names.size() > 1) {
    fail(Code::kInvalidArgument,
         "/invocations runs one model. Name one of '{}' in SAGEMAKER_TRITON_DEFAULT_MODEL_NAME or "
         "--default-model",
         fmt::join(names, "', '"));
  }
}

void dry_run(ServeCall& call) {
  call.server.http = call.server.grpc = call.server.sagemaker = call.server.metrics = std::nullopt;
  if (call.server.models.startup_models.empty()) {
    call.server.models.mode = server::ControlMode::kNone;
  }
  server::Server server(call.server);
  load_models(server, call);
  for (const std::string& line : dry_run_report(server)) fmt::print("{}\n", line);
  require_all_models(server, "");
  check_default_model(server, call);
}

/// At any log level, since with port 0 nothing else tells the addresses.
void announce(const server::Server& server, const ServeCall& call) {
  const auto format = call.log_settings.find("log_format");
  const bool json =
      format != call.log_settings.end() && format->second == server::Parameter(std::string("json"));
  const bool to_file = !call.log_file.empty();
  for (const std::string& line : startup_report(server, call.server, "--host changes that")) {
    if (json || to_file) log::write(log::Level::kInfo, line);
    if (!json || to_file) fmt::print(stderr, "{}\n", line);
  }
}

/// The server has its own duplicates, which it closes when it stops accepting.
void close_inherited_sockets(const server::ServerOptions& options) {
  for (const auto& listener : {options.http, options.grpc}) {
    if (listener && listener->socket) close(*listener->socket);
  }
}

void serve_until_stopped(const ServeCall& call) {
  raise_file_limit();
  server::Server server(call.server);
  close_inherited_sockets(call.server);
  load_models(server, call);
  apply_exit_on_error(server, call);
  check_default_model(server, call);
  // A log whose reader has gone must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  server.start();
  announce(server, call);
  if (call.ready_descriptor) report_readiness(*call.ready_descriptor);
  while (sem_wait(&stop_requested) != 0) {
  }
  log::info("stopping once the requests in progress are answered");
}

void run(ServeCall& call) {
  server::adopt_library_logs();
  set_up_log(call);

  // From the start: dying of a signal could strand a half-written entry in the cache, and as a
  // container's first process the server would not die of it at all.
  catch_stop_signals();
  call.compile.set_interruption(throw_if_stop_requested);
  call.server.models.loader.compile_settings.progress = [](std::string_view, double) {
    throw_if_stop_requested();
  };
  if (call.dry_run) return dry_run(call);
  try {
    serve_until_stopped(call);
  } catch (const Error& error) {
    // A server is meant to be stopped, while a dry run has then failed to do its job.
    if (error.code() != Code::kCancelled || !stop_is_requested) throw;
    log::info("{}", error.what());
  }
}

}  // namespace

int serve(int argc, char** argv, const std::map<std::string, server::BackendLoader>& backends) {
  return run_with_flags(argc, argv, [&](ServeCall& call) {
    call.server.models.loader.backends = backends;
    run(call);
  });
}

}  // namespace ingot::cli
