#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/protocol/front_end.h"
#include "server/protocol/listen_options.h"
#include "server/protocol/service.h"
#include "server/repository/model_manager.h"
#include "server/scheduling/response_cache.h"

namespace ingot::server {

struct ServerOptions {
  std::string name = "ingot";
  /// The most cores that compute at once; 0 for all.
  int threads = 0;
  ManagerOptions models;
  /// Each is left out if it is empty.
  std::optional<ListenOptions> http;
  std::optional<ListenOptions> grpc;
  std::optional<ListenOptions> metrics;
  /// For SageMaker's routes alone. HTTP has them too.
  std::optional<ListenOptions> sagemaker;
  bool strict_readiness = true;
  bool allow_shared_memory = false;
  /// In bytes; 0 for no response cache.
  std::size_t cache_size = 0;
  std::size_t max_queued_bytes = std::size_t{1} << 30;
  TraceSettings trace;
  /// How long stop() first goes on serving the clients that are connected.
  std::chrono::milliseconds drain_time{0};
  /// How long it then lets requests finish.
  std::chrono::milliseconds exit_timeout = std::chrono::seconds(30);
};

/// Owns the models, the workers that run them and the front ends. Use it from one thread.
class Server {
 public:
  struct Listener {
    /// "HTTP", "gRPC", "SageMaker" or "metrics".
    std::string protocol;
    bool tls = false;
    std::unique_ptr<FrontEnd> front_end;
  };

  /// Takes the addresses at once, so that a busy one is known before models are compiled.
  explicit Server(ServerOptions options);
  /// Waits for the hosted models' finalizers, but not for code that is stuck in a batch.
  ~Server();

  /// Add models to it and start it before start().
  [[nodiscard]] ModelManager& manager() { return service_.manager; }
  [[nodiscard]] const ModelManager& manager() const { return service_.manager; }
  [[nodiscard]] const Repository& repository() const { return service_.repository; }
  [[nodiscard]] const std::vector<Listener>& listeners() const { return listeners_; }

  /// For start_call(), from any thread.
  [[nodiscard]] Service& service() { return service_; }

  /// Takes the addresses in `options`, for a server that was made with none.
  void take_addresses(const ServerOptions& options);
  /// Begins to accept clients.
  void start();
  /// Returns when the requests and calls that had begun are answered or out of time, and then
  /// interrupts the hosted models that still have any. Harmless to repeat.
  void stop(Clock::time_point deadline);
  void stop() { stop(Clock::now() + drain_time_ + exit_timeout_); }

 private:
  struct Core;

  void see_clients_off(Clock::time_point deadline);

  const std::chrono::milliseconds drain_time_;
  const std::chrono::milliseconds exit_timeout_;
  const std::chrono::milliseconds finalize_timeout_;
  const int cores_;
  /// Shared with any thread that is left behind in users' code.
  const std::shared_ptr<Core> core_;
  Service& service_;
  std::vector<Listener> listeners_;
};

}  // namespace ingot::server
