#include "cli/serve/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "cli/program.h"
#include "cli/serve/access_token.h"
#include "cli/serve/flag_declarations.h"
#include "cli/serve/sagemaker.h"
#include "cli/serve/triton_settings.h"
#include "core/fail.h"

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;

/// Whoever shares a socket means to replace its servers while clients are calling.
constexpr std::chrono::seconds kDrainTimeOfSharedSocket(5);

/// FILE or NAME=FILE. A name holds no slash, so a path with "=" in a folder's name is a FILE.
ModelFile parse_model_file(const std::string& text) {
  const std::size_t equals = text.find('=');
  std::error_code ignored;
  const bool named = equals < text.find('/') && !fs::exists(text, ignored);
  ModelFile model = named ? ModelFile{text.substr(0, equals), text.substr(equals + 1)}
                          : ModelFile{fs::path(text).stem().string(), text};
  if (model.name.empty() || model.path.empty()) {
    throw CLI::ValidationError(fmt::format("expected FILE or NAME=FILE, got '{}'", text));
  }
  return model;
}

/// Triton takes any start of a flag that fits no other, and scripts say `--model-repo`.
std::string unabbreviated(const CLI::App& app, const std::string& word) {
  const std::string start = word.substr(0, word.find('='));
  if (!start.starts_with("--") || app.get_option_no_throw(start) != nullptr) return word;
  std::vector<std::string> fitting;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      if (name.starts_with(std::string_view(start).substr(2))) fitting.push_back("--" + name);
    }
  }
  return fitting.size() == 1 ? fitting.front() + word.substr(start.size()) : word;
}

/// The command line as CLI11 needs it.
std::vector<std::string> spelt_out(const CLI::App& app, std::vector<std::string> words) {
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    *word = unabbreviated(app, *word);
    // CLI11 would take the next flag as the value of `--flag=$UNSET`.
    if (word->starts_with("--") && word->find('=') == word->size() - 1) {
      word->pop_back();
      word = words.emplace(word + 1);
    }
  }
  return words;
}

/// Gives `app` the flags, and once they are parsed settles those that depend on each other.
class Flags {
 public:
  Flags(CLI::App& app, ServeCall& call) : app_(app), call_(call) {
    declare_flags(app, call, pending_);
  }

  /// Takes the place of the environment's.
  void set_access_token(std::string token) { token_ = std::move(token); }

  void settle() {
    settle_sagemaker();
    settle_models();
    settle_listeners();
    settle_trace_config(call_);
    std::ranges::sort(call_.ignored);
    call_.ignored.erase(std::ranges::unique(call_.ignored).begin(), call_.ignored.end());
  }

 private:
  [[nodiscard]] bool given(const std::string& flag) const { return app_.count(flag) > 0; }

  void ignore_if_given(const std::string& flag, std::string_view condition) {
    if (given(flag)) call_.ignored.push_back(fmt::format("{} {}", flag, condition));
  }

  void settle_sagemaker() {
    if (!pending_.sagemaker.allowed) {
      ignore_if_given("--sagemaker-address", "without --allow-sagemaker=true");
      ignore_if_given("--sagemaker-port", "without --allow-sagemaker=true");
    }
    if (!pending_.sagemaker.allowed && !call_.as_sagemaker) return;
    const SageMakerSettings settings = read_sagemaker_environment();
    if (!given("--default-model")) call_.default_model = settings.default_model;
    if (!given("--sagemaker-port")) pending_.sagemaker.options.port = settings.port;
    call_.ignored.insert(call_.ignored.end(), settings.ignored.begin(), settings.ignored.end());
    if (!call_.as_sagemaker) return;

    if (!given("--host")) pending_.host = "0.0.0.0";
    if (!given("--http-port")) pending_.http.options.port = settings.port;
    // Containers of a pipeline share their ports, so none is taken that was not asked for.
    for (Endpoint* endpoint : {&pending_.grpc, &pending_.metrics}) {
      if (given("--allow-" + endpoint->name)) continue;
      endpoint->allowed = endpoint->options.socket || given("--" + endpoint->name + "-port") ||
                          given("--" + endpoint->name + "-address");
    }
    find_sagemaker_model();
  }

  /// Replaces the folder of an unpacked archive by the model in it.
  void find_sagemaker_model() {
    if (pending_.paths.empty() && call_.server.models.repositories.empty()) {
      if (!fs::is_directory(kSageMakerFolder)) {
        fail(Code::kNotFound, "there is no folder {}. Mount the model there, or give a PATH",
             kSageMakerFolder);
      }
      pending_.paths.emplace_back(kSageMakerFolder);
    }
    if (pending_.paths.size() != 1 || !fs::is_directory(pending_.paths[0])) return;
    if (const auto file = find_model_file(pending_.paths[0], call_.default_model)) {
      const std::string& name = call_.default_model;
      call_.files.push_back({name.empty() ? file->stem().string() : name, *file});
      pending_.paths.clear();
    }
  }

  void settle_models() {
    server::ManagerOptions& models = call_.server.models;
    std::set<std::string> names;
    for (const std::string& path : pending_.paths) {
      if (std::error_code ignored; fs::is_directory(path, ignored)) {
        models.repositories.emplace_back(path);
        continue;
      }
      const ModelFile& file = call_.files.emplace_back(parse_model_file(path));
      if (!names.insert(file.name).second) {
        throw CLI::ValidationError(
            fmt::format("two models are named '{}': tell them apart with NAME=FILE", file.name));
      }
    }
    if (models.mode != server::ControlMode::kPoll) {
      ignore_if_given("--repository-poll-secs", "without --model-control-mode=poll");
    }
    if (models.mode != server::ControlMode::kExplicit) {
      ignore_if_given("--load-model", "without --model-control-mode=explicit");
      models.startup_models.clear();
    }
    call_.server.threads = call_.compile.threads();
    models.loader.compile_options = call_.compile.options();
    models.loader.compile_settings = call_.compile.settings();
    if (std::exchange(models.loader.compile_settings.load.device, {}) && call_.files.empty()) {
      throw CLI::ValidationError("--device",
                                 "it is for model files on the command line. Any other model runs "
                                 "where its instance_group or its executable says");
    }
  }

  [[nodiscard]] std::string access_token() const {
    if (!given("--access-token-file")) return token_ ? *token_ : access_token_from_environment();
    if (token_) throw CLI::ValidationError("give access_token or --access-token-file, not both");
    return read_access_token(pending_.token_file);
  }

  void settle_listeners() {
    const std::string token = access_token();
    for (Endpoint* endpoint : {&pending_.http, &pending_.grpc}) {
      endpoint->options.default_model = call_.default_model;
      endpoint->options.access.token = token;
      endpoint->options.access.allowed_hosts = pending_.allowed_hosts;
      if (given("--tls-cert")) endpoint->options.tls = pending_.tls;
    }
    settle_grpc_tls();
    if (!given("--drain-secs") && (pending_.http.options.socket || pending_.grpc.options.socket)) {
      call_.server.drain_time = kDrainTimeOfSharedSocket;
    }
    if (call_.dry_run) ignore_if_given("--ready-fd", "with --dry-run");
    call_.max_stream_backlog = pending_.limits.max_stream_backlog;
    call_.server.http = settled(pending_.http, pending_.host);
    call_.server.grpc = settled(pending_.grpc, pending_.host);
    if (call_.server.grpc) call_.server.grpc->limits.max_body_size = pending_.max_message_size;
    // It has the guards of HTTP, whose routes it repeats.
    const server::ListenOptions own =
        std::exchange(pending_.sagemaker.options, pending_.http.options);
    pending_.sagemaker.options.host = own.host;
    pending_.sagemaker.options.port = own.port;
    pending_.sagemaker.options.socket.reset();
    call_.server.sagemaker = settled(pending_.sagemaker, pending_.host);
    // As under Triton, the metrics follow HTTP's address.
    call_.server.metrics = settled(
        pending_.metrics, given("--http-address") ? pending_.http.options.host : pending_.host);
  }

  void settle_grpc_tls() {
    if (!pending_.grpc_uses_mutual_tls) {
      ignore_if_given("--grpc-root-cert", "without --grpc-use-ssl-mutual=true");
      pending_.grpc_tls.client_authorities.clear();
    } else if (!given("--grpc-root-cert")) {
      throw CLI::ValidationError("--grpc-use-ssl-mutual needs --grpc-root-cert");
    }
    if (!pending_.grpc_uses_tls && !pending_.grpc_uses_mutual_tls) {
      ignore_if_given("--grpc-server-cert", "without --grpc-use-ssl=true");
      ignore_if_given("--grpc-server-key", "without --grpc-use-ssl=true");
      return;
    }
    if (!given("--grpc-server-cert") || !given("--grpc-server-key")) {
      throw CLI::ValidationError("--grpc-use-ssl needs --grpc-server-cert and --grpc-server-key");
    }
    pending_.grpc.options.tls = pending_.grpc_tls;
  }

  std::optional<server::ListenOptions> settled(const Endpoint& endpoint, const std::string& host) {
    const std::string address_flag = "--" + endpoint.name + "-address";
    const std::string port_flag = "--" + endpoint.name + "-port";
    if (!endpoint.allowed && endpoint.options.socket) {
      throw CLI::ValidationError(
          fmt::format("--{0}-fd cannot go with --allow-{0}=false", endpoint.name));
    }
    if (!endpoint.allowed) return {};
    server::ListenOptions options = endpoint.options;
    options.limits = pending_.limits;
    options.drain_time = call_.server.drain_time;
    if (!given(address_flag)) options.host = host;
    // Whoever asks for a free HTTP port does not want to fail on another that they never named.
    // Nor do processes that share a socket.
    const bool any_port = pending_.http.options.port == 0 || pending_.http.options.socket ||
                          pending_.grpc.options.socket;
    if (!given(port_flag) && any_port) options.port = 0;
    return options;
  }

  CLI::App& app_;
  ServeCall& call_;
  PendingFlags pending_;
  std::optional<std::string> token_;
};

void require_something_to_serve(const ServeCall& call) {
  if (call.files.empty() && call.server.models.repositories.empty()) {
    throw CLI::ValidationError("expected a PATH or --model-repository");
  }
  if (!call.server.http && !call.server.grpc && !call.server.sagemaker) {
    throw CLI::ValidationError("--allow-http and --allow-grpc cannot both be false");
  }
}

/// The keyword and its value as one word of a command line.
std::string as_flag(const CLI::App& app, const std::string& keyword, const std::string& value,
                    bool repeats) {
  const auto refuse = [&](std::string_view why) {
    fail(Code::kInvalidArgument, "{}: {}", keyword, why);
  };
  std::string flag = "--" + keyword;
  std::ranges::replace(flag, '_', '-');
  const CLI::Option* option = app.get_option_no_throw(flag);
  if (option == nullptr) {
    refuse("there is no such option. `ingot serve --help` lists them, with - in place of _");
  } else if (flag == "--help") {
    refuse("only the command prints its help: run `ingot serve --help`");
  } else if (flag == "--dry-run") {
    refuse("only the command has a dry run. Adding a model checks it, without a start");
  } else if (repeats && option->get_multi_option_policy() != CLI::MultiOptionPolicy::TakeAll) {
    refuse("expected one value, got several");
  }
  if (value.empty()) refuse("is empty");
  if (value.find('\0') != std::string::npos) refuse("holds a NUL character");
  return flag + "=" + value;
}

}  // namespace

int run_with_flags(int argc, char** argv, const std::function<void(ServeCall&)>& body) {
  CLI::App app("Serves models to Triton's clients, over HTTP and gRPC.", "ingot serve");
  ServeCall call;
  Flags flags(app, call);
  std::vector<std::string> words = spelt_out(app, {argv, argv + argc});
  // SageMaker starts an image with `serve` alone, which is otherwise an error.
  if (std::error_code ignored; argc == 1 && fs::is_directory(kSageMakerFolder, ignored)) {
    words.emplace_back("--sagemaker");
  }
  std::vector<const char*> arguments(words.size());
  std::ranges::transform(words, arguments.begin(), [](const auto& word) { return word.c_str(); });
  return run_program(app, static_cast<int>(words.size()), arguments.data(), [&] {
    flags.settle();
    require_something_to_serve(call);
    body(call);
  });
}

void parse_keywords(const Keywords& keywords, ServeCall& call) {
  CLI::App app;
  Flags flags(app, call);
  std::vector<std::string> words;
  std::set<std::string> seen;
  for (const auto& [keyword, value] : keywords) {
    const bool repeats = !seen.insert(keyword).second;
    if (keyword != "access_token") {
      words.push_back(as_flag(app, keyword, value, repeats));
    } else if (repeats) {
      fail(Code::kInvalidArgument, "access_token: expected one value, got several");
    } else {
      flags.set_access_token(checked_token(value, keyword));
    }
  }
  std::ranges::reverse(words);  // CLI11 takes them from the end.
  try {
    app.parse(words);
    flags.settle();
  } catch (const CLI::ParseError& error) {
    throw Error(Code::kInvalidArgument, in_keywords(error.what()));
  }
  for (std::string& flag : call.ignored) flag = in_keywords(flag);
}

std::string in_keywords(std::string message) {
  for (std::size_t at = 0; (at = message.find("--", at)) != std::string::npos; ++at) {
    const std::size_t end =
        std::min(message.find_first_not_of("abcdefghijklmnopqrstuvwxyz2-", at), message.size());
    if ((at > 0 && message[at - 1] != ' ') || end == at + 2) continue;
    std::ranges::replace(std::span(message).subspan(at, end - at), '-', '_');
    message.erase(at, 2);
  }
  return message;
}

}  // namespace ingot::cli
