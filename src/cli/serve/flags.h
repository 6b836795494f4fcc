#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/compile_flags.h"
#include "server/server.h"

namespace ingot::cli {

struct ModelFile {
  std::string name;
  std::filesystem::path path;
};

/// What the command line of `ingot serve` asks for.
struct ServeCall {
  server::ServerOptions server;
  std::vector<ModelFile> files;
  CompileFlags compile;
  /// The listeners' too.
  std::size_t max_stream_backlog = 0;
  bool exit_on_error = true;
  bool dry_run = false;
  /// The listeners' too.
  std::string default_model;
  /// Whether it is SageMaker's container, whose clients reach only /invocations.
  bool as_sagemaker = false;
  /// Takes a byte once the server serves.
  std::optional<int> ready_descriptor;
  /// As update_log_settings() takes them.
  server::Parameters log_settings;
  std::filesystem::path log_file;
  /// Triton's flags, or settings within them, that were given and have no effect.
  std::vector<std::string> ignored;
};

/// Parses the command line, runs `body`, and returns the exit status as run_program() does.
int run_with_flags(int argc, char** argv, const std::function<void(ServeCall&)>& body);

/// Flags spelt as `http_port`, with their values. One that repeats comes once for each.
using Keywords = std::vector<std::pair<std::string, std::string>>;

/// For a server inside another program, which needs neither a model nor a port to begin with, and
/// also takes `access_token`. Throws an Error that names the keyword.
void parse_keywords(const Keywords& keywords, ServeCall& call);

/// `message` with the flags that it names spelt as keywords.
std::string in_keywords(std::string message);

}  // namespace ingot::cli
