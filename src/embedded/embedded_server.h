#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embedded/model_source.h"
#include "server/protocol/call.h"

namespace ingot {

/// The server inside another program: what the public C++ and Python classes stand on.
///
/// Thread-safe, and no method waits for a model. What would is done on a thread of its own, one
/// change at a time, so the caller decides how long to wait for the future. A `stop_token` ends the
/// change early where it can. In a forked child the server is not alive, and cannot be changed.
class EmbeddedServer {
 public:
  /// `keywords` are flags of `ingot serve` spelt as `http_port`, and are checked at once. `python`
  /// is the interpreter for model.py files, unless it is empty or a flag names one.
  EmbeddedServer(const std::vector<std::pair<std::string, std::string>>& keywords,
                 const std::filesystem::path& python);
  /// Begins to stop, and does not wait.
  ~EmbeddedServer();

  /// Both are harmless to repeat, and a server that has stopped can start again with its models.
  [[nodiscard]] std::future<void> start(std::stop_token interruption = {});
  /// Ends any other change. Requests get `grace` to finish, or else --drain-secs and then
  /// --exit-timeout-secs.
  std::shared_future<void> stop(std::optional<std::chrono::milliseconds> grace = {});
  /// Ready once the server is neither alive nor stopping.
  [[nodiscard]] std::shared_future<void> stopped() const;

  /// From the end of a start to the beginning of a stop.
  [[nodiscard]] bool is_alive() const;
  /// Of "HTTP", "gRPC" or "metrics", while the server listens there.
  [[nodiscard]] std::optional<int> port(std::string_view protocol) const;

  /// Before start() or after it; a model is loaded at once either way. If either fails, nothing has
  /// changed.
  [[nodiscard]] std::future<void> add(NewModel model, std::stop_token interruption = {});
  [[nodiscard]] std::future<void> add_repository(const std::filesystem::path& folder,
                                                 std::stop_token interruption = {});

  /// As Triton's JSON. An empty version means the highest.
  [[nodiscard]] std::string config_json(std::string_view name, std::string_view version) const;

  /// As start_call(). The answer is an error unless the server is alive, or a model is calling.
  server::CancellationToken call(server::Call call, const server::Origin& origin,
                                 server::AnswerSink sink);

  /// --max-stream-backlog.
  [[nodiscard]] std::size_t max_stream_backlog() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace ingot
