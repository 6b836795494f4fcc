#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "server/repository/repository.h"

namespace ingot::server {

struct HttpOptions {
  std::string host = "127.0.0.1";
  /// 0 picks a free one.
  std::uint16_t port = 8000;
  std::size_t max_body_size = 64 << 20;
  /// How long a client may neither send nor take a byte, unless it is waiting for a model.
  std::chrono::milliseconds idle_timeout = std::chrono::minutes(5);
  /// How long stop() lets requests finish.
  std::chrono::milliseconds exit_timeout = std::chrono::seconds(30);
};

/// The HTTP front end, on threads of its own. Use it from one thread. Destroy it only after the
/// threads that run models have ended, since the last of them may still be letting go of a client.
class HttpServer {
 public:
  /// Takes the address, or throws, but accepts nobody yet. `repository` must outlive this.
  HttpServer(const Repository& repository, const HttpOptions& options, int threads);
  ~HttpServer();

  void start();
  /// Stops listening, and returns when the requests that had begun are answered or out of time.
  void stop();

  /// Such as "http://127.0.0.1:8000", with the real port.
  [[nodiscard]] std::string url() const;
  [[nodiscard]] bool is_loopback() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ingot::server
