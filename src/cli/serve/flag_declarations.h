// The flags of `ingot serve`, each by itself. What depends on several is in flags.cpp.
#pragma once

#include <set>

#include "cli/serve/flags.h"
#include "cli/serve/sagemaker.h"

namespace ingot::cli {

/// The flags of one of the listeners.
struct Endpoint {
  std::string name;
  bool allowed = true;
  server::ListenOptions options;
};

/// What the flags say that has no place in a ServeCall until all of them are known.
struct PendingFlags {
  std::vector<std::string> paths;
  std::string host = server::ListenOptions().host;
  Endpoint http{.name = "http", .options = {.port = 8000}};
  Endpoint grpc{.name = "grpc", .options = {.port = 8001}};
  Endpoint metrics{.name = "metrics", .options = {.port = 8002}};
  Endpoint sagemaker{.name = "sagemaker", .allowed = false, .options = {.port = kSageMakerPort}};
  std::set<int> descriptors;
  server::Limits limits;
  std::size_t max_message_size = limits.max_body_size;
  std::filesystem::path token_file;
  std::vector<std::string> allowed_hosts;
  server::TlsFiles tls;
  server::TlsFiles grpc_tls;
  bool grpc_uses_tls = false;
  bool grpc_uses_mutual_tls = false;
};

/// Parsing with `app` then fills in `call` and `pending`, which must outlive that.
void declare_flags(CLI::App& app, ServeCall& call, PendingFlags& pending);

}  // namespace ingot::cli
