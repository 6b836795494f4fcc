#include "cli/serve/flag_declarations.h"

#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <utility>

#include "cli/serve/triton_settings.h"
#include "core/fail.h"
#include "server/protocol/port.h"

namespace ingot::cli {
namespace {

constexpr std::int64_t kMaxBytes = std::int64_t{1} << 40;

/// The rest of tritonserver's flags, each of which takes a value.
constexpr const char* kFlagsWithoutEffect[] = {
    "--allow-cpu-metrics",
    "--allow-gpu-metrics",
    "--allow-vertex-ai",
    "--backend-directory",
    "--buffer-manager-thread-count",
    "--cache-directory",
    "--cuda-memory-pool-byte-size",
    "--cuda-virtual-address-size",
    "--enable-peer-access",
    "--grpc-http2-max-ping-strikes",
    "--grpc-http2-max-pings-without-data",
    "--grpc-http2-min-recv-ping-interval-without-data",
    "--grpc-infer-allocation-pool-size",
    "--grpc-infer-response-compression-level",
    "--grpc-infer-thread-count",
    "--grpc-keepalive-permit-without-calls",
    "--grpc-keepalive-time",
    "--grpc-keepalive-timeout",
    "--grpc-max-connection-age",
    "--grpc-max-connection-age-grace",
    "--grpc-max-response-pool-size",
    "--host-policy",
    "--http-thread-count",
    "--metrics-config",
    "--metrics-interval-ms",
    "--min-supported-compute-capability",
    "--model-load-gpu-limit",
    "--model-load-retry-count",
    "--model-load-thread-count",
    "--model-namespacing",
    "--pinned-memory-pool-byte-size",
    "--rate-limit",
    "--rate-limit-resource",
    "--repoagent-directory",
    "--reuse-grpc-port",
    "--reuse-http-port",
    "--sagemaker-safe-port-range",
    "--sagemaker-thread-count",
    "--vertex-ai-default-model",
    "--vertex-ai-port",
    "--vertex-ai-thread-count",
};

void check_writable(int descriptor) {
  if ((fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY) {
    fail(Code::kInvalidArgument, "descriptor {} is not open for writing", descriptor);
  }
}

/// Leaves a group out of the help. A flag that CLI11 itself hides has no name in its errors.
struct Help final : CLI::Formatter {
  static constexpr const char* kUnlisted = "Unlisted";

  std::string make_group(std::string group, bool positional,
                         std::vector<const CLI::Option*> options) const override {
    if (group == kUnlisted) return "";
    return Formatter::make_group(std::move(group), positional, std::move(options));
  }
};

/// It is gone by the time that the flags are parsed, so no callback may capture it.
class Declarer {
 public:
  Declarer(CLI::App& app, ServeCall& call, PendingFlags& pending)
      : app_(app), call_(call), pending_(pending) {}

  void add_all() {
    // As under Triton.
    app_.option_defaults()->take_last();
    add_models();
    add_addresses();
    add_sagemaker();
    add_security();
    add_limits();
    add_operation();
    group("Compiling");
    call_.compile.add_to(app_);
    call_.compile.add_device_to(app_);
    app_.formatter(std::make_shared<Help>());
    group(Help::kUnlisted);
    add_older_spellings();
    for (const char* flag : kFlagsWithoutEffect) {
      repeated(flag, "", "",
               [&call = call_, flag](const std::string&) { call.ignored.emplace_back(flag); });
    }
    // An unset shell variable must not quietly switch TLS, the token or anything else off.
    for (CLI::Option* option : app_.get_options()) {
      option->check([](const std::string& given) { return given.empty() ? "is empty" : ""; });
    }
  }

 private:
  void group(const char* title) { app_.option_defaults()->group(title); }

  CLI::Option* text(const std::string& flag, auto& value, const char* form,
                    const std::string& help) {
    return app_.add_option(flag, value, help)->type_name(form);
  }

  void number(const std::string& flag, auto& value, std::int64_t least, std::int64_t most,
              const char* help) {
    app_.add_option(flag, value, help)
        ->type_name("N")
        ->check(CLI::Range(least, most).description(""))
        ->capture_default_str();
  }

  void seconds(const char* flag, std::chrono::milliseconds& value, double least, const char* help) {
    using Seconds = std::chrono::duration<double>;
    const auto store = [&value, flag, least](double given) {
      if (!(given >= least && given <= INT32_MAX)) {
        throw CLI::ValidationError(flag, fmt::format("must be from {} to {}", least, INT32_MAX));
      }
      value = std::chrono::round<std::chrono::milliseconds>(Seconds(given));
    };
    app_.add_option_function<double>(flag, store, help)
        ->type_name("SECONDS")
        ->default_str(fmt::format("{}", Seconds(value).count()));
  }

  /// Checked at once, before a file of our own can get the number of one that was not passed on.
  CLI::Option* descriptor(const std::string& flag, std::optional<int>& value, void (*check)(int),
                          const char* help) {
    const auto store = [&pending = pending_, &value, flag, check](int given) {
      try {
        if (given <= STDERR_FILENO) {
          fail(Code::kInvalidArgument, "expected a descriptor above 2, got {}", given);
        } else if (fcntl(given, F_GETFD) < 0) {
          fail(Code::kInvalidArgument,
               "descriptor {} is not open. The server must inherit it, as with Python's pass_fds",
               given);
        } else if (!pending.descriptors.insert(given).second) {
          fail(Code::kInvalidArgument, "descriptor {} cannot serve two purposes", given);
        }
        check(given);
      } catch (const Error& error) {
        throw CLI::ValidationError(flag, error.what());
      }
      value = given;
    };
    return app_.add_option_function<int>(flag, store, help)->type_name("N");
  }

  /// Triton's switches take a value.
  void boolean(const std::string& flag, bool& value, const std::string& help) {
    app_.add_option(flag, value, help)->type_name("BOOL")->default_str(value ? "true" : "false");
  }

  void repeated(const std::string& flag, const char* form, const char* help,
                const std::function<void(const std::string&)>& take) {
    app_.add_option(flag)->description(help)->type_name(form)->take_all()->each(
        [take](const std::string& given) {
          try {
            take(given);
          } catch (const Error& error) {
            throw CLI::ValidationError(error.what());
          }
        });
  }

  void add_models() {
    server::ManagerOptions& models = call_.server.models;
    app_.add_option("PATH", pending_.paths,
                    "A model repository, or an .onnx or .ingot file to serve under its stem, or "
                    "NAME=FILE")
        ->type_name("")
        ->take_all();
    group("Models");
    repeated("--model-repository,--model-store", "DIR", "A repository in Triton's layout",
             [&](const std::string& folder) { models.repositories.emplace_back(folder); });
    const std::map<std::string, server::ControlMode> modes = {
        {"none", server::ControlMode::kNone},
        {"explicit", server::ControlMode::kExplicit},
        {"poll", server::ControlMode::kPoll}};
    app_.add_option_function<std::string>(
            "--model-control-mode",
            [&models, modes](const std::string& mode) { models.mode = modes.at(mode); },
            "What loads and unloads models after the start")
        ->type_name("")
        ->transform(CLI::IsMember(modes, CLI::ignore_case));
    repeated("--load-model", "NAME", "What the explicit mode loads at the start; * for all",
             [&](const std::string& name) { models.startup_models.push_back(name); });
    seconds("--repository-poll-secs", models.poll_interval, 0.001, "How often the poll mode looks");
    text("--model-config-name", models.loader.config_name, "NAME",
         "Use a model's configs/NAME.pbtxt, if it has one, instead of config.pbtxt")
        ->check([](const std::string& name) {
          return name.find('/') == std::string::npos ? "" : "must be a name, without a slash";
        });
    app_.add_flag_callback(
        "--disable-auto-complete-config", [&] { models.loader.complete_configs = false; },
        "Require a whole configuration of every model in a repository");
    number("--max-batch-size", models.loader.max_batch_size, 0, INT32_MAX,
           "The most rows in a batch, unless a configuration says; 0 switches batching off");
    repeated("--backend-config", "SETTING",
             "default-max-batch-size=N is --max-batch-size. For model.py files: "
             "python,interpreter=PATH and python,{execute,start,finalize}-timeout-seconds=N",
             [&call = call_](const std::string& setting) { apply_backend_config(setting, call); });
    repeated("--cache-config", "SETTING", "local,size=BYTES makes a response cache",
             [&call = call_](const std::string& setting) { apply_cache_config(setting, call); });
    boolean("--allow-fallback", models.loader.allow_fallback,
            "Whether a model that cannot be compiled runs on ONNX Runtime or PyTorch");
    boolean("--exit-on-error", call_.exit_on_error, "Whether a broken model fails the start");
    app_.add_flag("--dry-run", call_.dry_run, "Say how each model would be served, and exit");
  }

  void add_addresses() {
    group("Addresses");
    text("--host", pending_.host, "ADDRESS", "Listen on this address")->capture_default_str();
    for (Endpoint* endpoint : {&pending_.http, &pending_.grpc, &pending_.metrics}) {
      const std::string& name = endpoint->name;
      boolean("--allow-" + name, endpoint->allowed, "Whether to listen for " + name);
      text("--" + name + "-address", endpoint->options.host, "ADDRESS", "Instead of --host");
      number("--" + name + "-port", endpoint->options.port, 0, UINT16_MAX, "0 picks a free port");
    }
    for (Endpoint* endpoint : {&pending_.http, &pending_.grpc}) {
      const std::string start = "--" + endpoint->name;
      descriptor(start + "-fd", endpoint->options.socket, server::check_listening_socket,
                 "Accept from this inherited socket, which other processes may share")
          ->excludes(start + "-address", start + "-port");
    }
  }

  void add_sagemaker() {
    group("SageMaker");
    text("--default-model", call_.default_model, "NAME", "What POST /invocations runs");
    boolean("--allow-sagemaker", pending_.sagemaker.allowed,
            "Whether its routes also get a port of their own");
    text("--sagemaker-address", pending_.sagemaker.options.host, "ADDRESS", "Instead of --host");
    number("--sagemaker-port", pending_.sagemaker.options.port, 0, UINT16_MAX,
           "0 picks a free port");
    app_.add_flag(
            "--sagemaker", call_.as_sagemaker,
            "Be SageMaker's container: serve /opt/ml/model, or PATH, over HTTP on 0.0.0.0:8080")
        ->excludes("--allow-sagemaker", "--sagemaker-address", "--sagemaker-port");
  }

  void add_security() {
    group("Security");
    text("--tls-cert", pending_.tls.certificate, "FILE", "Serve HTTP and gRPC over TLS");
    text("--tls-key", pending_.tls.key, "FILE", "The certificate's key")->needs("--tls-cert");
    app_.get_option("--tls-cert")->needs("--tls-key");
    text("--tls-client-ca", pending_.tls.client_authorities, "FILE",
         "Require clients' certificates")
        ->needs("--tls-cert");
    text("--access-token-file", pending_.token_file, "FILE",
         "Require this bearer token, instead of INGOT_ACCESS_TOKEN's");
    repeated(
        "--allowed-host", "NAME", "A host name by which clients may change the server",
        [&pending = pending_](const std::string& name) { pending.allowed_hosts.push_back(name); });
    boolean("--allow-client-shm", call_.server.allow_shared_memory,
            "Whether clients may register shared memory");
    add_guards(pending_.http, "--http-restricted-api", "");
    add_guards(pending_.grpc, "--grpc-restricted-protocol", "triton-grpc-protocol-");
  }

  void add_guards(Endpoint& endpoint, const char* restriction_flag, const char* header_prefix) {
    repeated(restriction_flag, "APIS:KEY=VALUE", "Require a header for some routes",
             [&endpoint, header_prefix](const std::string& given) {
               endpoint.options.access.restrictions.push_back(
                   server::parse_restriction(given, header_prefix));
             });
    text("--" + endpoint.name + "-header-forward-pattern", endpoint.options.header_forward_pattern,
         "REGEX", "Pass these headers to models as parameters");
  }

  void add_limits() {
    group("Limits");
    number("--max-queue-size", call_.server.models.loader.max_queue_size, 1, INT32_MAX,
           "The most rows that wait for one model");
    number("--max-queued-bytes", call_.server.max_queued_bytes, 1, kMaxBytes,
           "The most bytes of unanswered requests");
    number("--http-max-input-size", pending_.limits.max_body_size, 1, kMaxBytes,
           "The largest request body, in bytes");
    number("--grpc-max-message-size", pending_.max_message_size, 1, INT32_MAX,
           "The largest request message, in bytes");
    number("--max-header-size", pending_.limits.max_header_size, 256, 1 << 20,
           "The most bytes in a request's headers");
    number("--max-json-depth", pending_.limits.max_json_depth, 5, 1000,
           "The deepest nesting of JSON");
    number("--max-connections", pending_.limits.max_connections, 1, INT32_MAX, "On each port");
    seconds("--idle-timeout-secs", pending_.limits.idle_timeout, 0.001,
            "When a silent client is dropped");
    number("--max-stream-backlog", pending_.limits.max_stream_backlog, 1, kMaxBytes,
           "The most bytes that wait for one stream's reader");
  }

  template <typename Value>
  CLI::Option* log_setting(const char* flag, const char* name, const char* form, const char* help) {
    const auto store = [&call = call_, name](const Value& value) {
      call.log_settings[name] = value;
    };
    return app_.add_option_function<Value>(flag, store, help)->type_name(form);
  }

  void add_operation() {
    group("Operation");
    text("--id", call_.server.name, "NAME", "The server's name")->capture_default_str();
    boolean("--strict-readiness", call_.server.strict_readiness,
            "Whether the server is ready only while all its models are");
    descriptor("--ready-fd", call_.ready_descriptor, check_writable,
               "Write a byte to this inherited descriptor, and close it, once serving");
    seconds("--drain-secs", call_.server.drain_time, 0,
            "How long connected clients are still served when the server stops; 5 with an "
            "inherited socket");
    seconds("--exit-timeout-secs", call_.server.exit_timeout, 0,
            "How long requests may take to finish when the server stops");
    const std::map<std::string, std::string> levels = {{"false", "0"}, {"true", "1"}};
    log_setting<std::uint64_t>("--log-verbose", "log_verbose_level", "N", "Above 0, log details")
        ->transform(CLI::Transformer(levels, CLI::ignore_case).description(""))
        ->check(CLI::Range(0, INT32_MAX).description(""));
    log_setting<bool>("--log-info", "log_info", "BOOL", "Whether to log information");
    log_setting<bool>("--log-warning", "log_warning", "BOOL", "Whether to log warnings");
    log_setting<bool>("--log-error", "log_error", "BOOL", "Whether to log errors");
    log_setting<std::string>("--log-format", "log_format", "", "How the log is written")
        ->transform(CLI::IsMember({"default", "ISO8601", "json"}, CLI::ignore_case));
    text("--log-file", call_.log_file, "FILE", "Append the log to FILE instead of stderr");
    repeated("--trace-config", "SETTING",
             "level=TIMESTAMPS, rate=N, count=N, triton,file=FILE or triton,log-frequency=N",
             [&call = call_](const std::string& setting) { apply_trace_config(setting, call); });
  }

  /// Triton's names for what has a flag above.
  void add_older_spellings() {
    app_.add_option_function<bool>("--strict-model-config", [&call = call_](bool strict) {
      if (strict) call.server.models.loader.complete_configs = false;
    });
    number("--response-cache-byte-size", call_.server.cache_size, 0, INT64_MAX, "");
    constexpr std::pair<const char*, const char*> kTraceFlags[] = {
        {"--trace-file", "triton,file="},
        {"--trace-log-frequency", "triton,log-frequency="},
        {"--trace-level", "level="},
        {"--trace-rate", "rate="},
        {"--trace-count", "count="}};
    for (const auto& [flag, key] : kTraceFlags) {
      repeated(flag, "", "", [&call = call_, prefix = key](const std::string& value) {
        apply_trace_config(prefix + value, call);
      });
    }
    boolean("--grpc-use-ssl", pending_.grpc_uses_tls, "");
    boolean("--grpc-use-ssl-mutual", pending_.grpc_uses_mutual_tls, "");
    text("--grpc-server-cert", pending_.grpc_tls.certificate, "", "");
    text("--grpc-server-key", pending_.grpc_tls.key, "", "");
    text("--grpc-root-cert", pending_.grpc_tls.client_authorities, "", "");
  }

  CLI::App& app_;
  ServeCall& call_;
  PendingFlags& pending_;
};

}  // namespace

void declare_flags(CLI::App& app, ServeCall& call, PendingFlags& pending) {
  Declarer(app, call, pending).add_all();
}

}  // namespace ingot::cli
