// The program `ingot-serve`, which `ingot serve` hands over to.
#include <semaphore.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>
#include <set>

#include "cli/compile_flags.h"
#include "cli/output.h"
#include "cli/program.h"
#include "core/fail.h"
#include "core/log.h"
#include "server/repository/compiled_model.h"
#include "server/server.h"

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;

/// Triton's, which scripts written for it pass.
constexpr const char* kFlagsWithoutEffect[] = {"--grpc-port", "--metrics-port"};

struct Arguments {
  std::vector<std::string> models;
  server::HttpOptions http;
  server::QueuePolicy queue;
  int exit_timeout_seconds = http.exit_timeout / std::chrono::seconds(1);
  bool dry_run = false;
  CompileFlags flags;
};

struct ModelFile {
  std::string name;
  fs::path path;
};

CLI::Option* add_number(CLI::App& app, const char* flag, auto& value, std::int64_t least,
                        std::int64_t most, const char* help) {
  return app.add_option(flag, value, help)
      ->type_name("N")
      ->check(CLI::Range(least, most).description(""))
      ->capture_default_str();
}

void add_options(CLI::App& app, Arguments& arguments) {
  app.add_option("MODEL", arguments.models,
                 "An .onnx or .ingot file, served under its stem, or NAME=FILE")
      ->required()
      ->type_name("");
  app.add_option("--host", arguments.http.host, "Listen on this address")
      ->type_name("ADDRESS")
      ->capture_default_str();
  add_number(app, "--http-port", arguments.http.port, 0, UINT16_MAX, "0 picks a free port");
  add_number(app, "--max-batch-size", arguments.queue.max_batch_size, 0, INT32_MAX,
             "The most rows in a batch; 0 switches batching off");
  add_number(app, "--max-queue-size", arguments.queue.max_queue_size, 1, INT32_MAX,
             "The most rows that wait for one model");
  add_number(app, "--http-max-input-size", arguments.http.max_body_size, 1, std::int64_t{1} << 40,
             "The largest request body, in bytes");
  add_number(app, "--exit-timeout-secs", arguments.exit_timeout_seconds, 0, INT32_MAX,
             "How long requests may take to finish when the server stops");
  app.add_flag("--dry-run", arguments.dry_run, "Say how each model would be served, and exit");
  for (const char* flag : kFlagsWithoutEffect) {
    app.add_option(flag)
        ->description("Has no effect in this version")
        ->type_name("N")
        ->check(CLI::Range(0, int{UINT16_MAX}).description(""));
  }
  arguments.flags.add_to(app);
}

/// FILE or NAME=FILE. A name holds no slash, so a path with "=" in a folder's name is a FILE.
ModelFile parse_model(const std::string& text) {
  const std::size_t equals = text.find('=');
  std::error_code ignored;
  if (fs::is_directory(text, ignored)) {
    throw CLI::ValidationError(
        fmt::format("'{}' is a folder: expected an .onnx or .ingot file", text));
  }
  const bool named = equals < text.find('/') && !fs::exists(text, ignored);
  ModelFile model = named ? ModelFile{text.substr(0, equals), text.substr(equals + 1)}
                          : ModelFile{fs::path(text).stem().string(), text};
  if (model.name.empty() || model.path.empty()) {
    throw CLI::ValidationError(fmt::format("expected FILE or NAME=FILE, got '{}'", text));
  }
  return model;
}

std::vector<ModelFile> parse_models(const std::vector<std::string>& texts) {
  std::vector<ModelFile> models;
  std::set<std::string> names;
  for (const std::string& text : texts) {
    const ModelFile& model = models.emplace_back(parse_model(text));
    if (!names.insert(model.name).second) {
      throw CLI::ValidationError(
          fmt::format("two models are named '{}': tell them apart with NAME=FILE", model.name));
    }
  }
  return models;
}

std::string describe(const server::Model& model) {
  if (model.policy.max_batch_size > 0) {
    return printable(
        fmt::format("{}: batches of up to {} rows", model.name, model.policy.max_batch_size));
  }
  return printable(fmt::format(
      "{}: not batched: {}", model.name,
      model.batching_obstacle.empty() ? "--max-batch-size is 0" : model.batching_obstacle));
}

sem_t stop_requested;

/// A handler and not sigwait(), which would need the signals blocked in the compiler's process too.
/// It acts once, so the same signal again ends the process.
void catch_stop_signals() {
  sem_init(&stop_requested, 0, 0);
  struct sigaction action{};
  action.sa_handler = [](int) { sem_post(&stop_requested); };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

bool stop_is_requested() {
  int count = 0;
  sem_getvalue(&stop_requested, &count);
  return count > 0;
}

void throw_if_stop_requested() {
  if (stop_is_requested()) fail(Code::kCancelled, "stopped while loading the models");
}

void listen_until_stopped(server::HttpServer& http) {
  // A log whose reader has gone must not end the server.
  std::signal(SIGPIPE, SIG_IGN);
  http.start();
  // At any log level, since with port 0 nothing else tells the address.
  fmt::print(stderr, "Serving at {} ({})\n", http.url(),
             http.is_loopback() ? "loopback: only this machine can connect; --host changes that"
                                : "open to all who can reach this address, without authentication");
  while (sem_wait(&stop_requested) != 0) {
  }
  log::info("stopping once the requests in progress are answered");
}

void serve(Arguments& arguments) {
  const std::vector<ModelFile> models = parse_models(arguments.models);
  arguments.http.exit_timeout = std::chrono::seconds(arguments.exit_timeout_seconds);

  // From the start: dying of a signal could strand a half-written entry in the cache, and as a
  // container's first process the server would not die of it at all.
  catch_stop_signals();
  arguments.flags.set_interruption(throw_if_stop_requested);

  server::Server server(arguments.flags.threads());
  server::HttpServer* http = arguments.dry_run ? nullptr : &server.bind_http(arguments.http);
  for (const auto& [name, path] : models) {
    const Executable executable =
        arguments.flags.open(path, /*allow_foreign=*/false, server::load_private_copy);
    throw_if_stop_requested();
    const std::string summary = describe(*server.add(name, executable, arguments.queue));
    if (arguments.dry_run) {
      fmt::print("{}\n", summary);
    } else {
      log::info("{}", summary);
    }
  }
  if (http != nullptr) listen_until_stopped(*http);
}

int run(int argc, char** argv) {
  CLI::App app("Serves models with the Open Inference Protocol over HTTP.", "ingot serve");
  Arguments arguments;
  add_options(app, arguments);
  return run_program(app, argc, argv, [&] {
    for (const char* flag : kFlagsWithoutEffect) {
      if (app.count(flag) > 0) log::warning("{} has no effect in this version", flag);
    }
    try {
      serve(arguments);
    } catch (const Error& error) {
      // A server is meant to be stopped, while a dry run has then failed to do its job.
      if (error.code() != Code::kCancelled || !stop_is_requested() || arguments.dry_run) throw;
      log::info("{}", error.what());
    }
  });
}

}  // namespace
}  // namespace ingot::cli

int main(int argc, char** argv) { return ingot::cli::run(argc, argv); }
