#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/protocol/call.h"
#include "server/repository/loader.h"

namespace ingot {

/// The server inside another program: what the public C++ and Python classes stand on.
/// Thread-safe. Its methods may wait for threads that run users' code, so hold no lock of that
/// code's, such as Python's, while calling any of them.
class EmbeddedServer {
 public:
  /// `flags` are those of `ingot serve`, which are checked at once. `python` is the interpreter for
  /// model.py files, unless it is empty or a flag names one.
  EmbeddedServer(const std::vector<std::string>& flags, const std::filesystem::path& python);
  ~EmbeddedServer();

  /// Both are harmless to repeat, and a server that has stopped can start again with its models.
  void start();
  void stop();
  [[nodiscard]] bool is_alive() const;
  /// Of "HTTP", "gRPC" or "metrics", while the server listens there.
  [[nodiscard]] std::optional<int> port(std::string_view protocol) const;

  /// Before start() or after it. If either throws, nothing has changed.
  void add(server::AddedModel model);
  void add_repository(const std::filesystem::path& folder);

  /// As Triton's JSON, and as config.pbtxt. An empty version means the highest.
  [[nodiscard]] std::string config_json(std::string_view name, std::string_view version) const;
  [[nodiscard]] std::string config_text(std::string_view name, std::string_view version) const;

  /// As start_call(). The answer is an error unless the server is alive.
  server::CancellationToken call(server::Call call, const server::Origin& origin,
                                 server::AnswerSink sink);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot
