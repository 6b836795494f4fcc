#pragma once

#include <memory>

#include "server/protocol/call.h"
#include "server/server.h"

namespace ingot {

/// A server from the loading of its first model to its stop, with the calls that the program makes
/// to it. Only call() and the repository are for more than one thread.
class Run {
 public:
  /// Takes no address yet.
  explicit Run(server::ServerOptions options);

  [[nodiscard]] server::Server& server() { return server_; }

  /// As start_call().
  server::CancellationToken call(server::Call call, const server::Origin& origin,
                                 server::AnswerSink sink);

  /// Returns when the requests and the calls that had begun are answered or out of time.
  void stop(server::Clock::time_point deadline);

 private:
  struct Calls;

  std::shared_ptr<Calls> calls_;
  /// Of the calls on nobody's behalf. Its cancellation ends them all.
  const server::Origin program_ = {.cancellations = {server::CancellationToken()}};
  server::Server server_;
};

/// Whether a call is on behalf of a request, which may still be finishing or only warming up.
inline bool is_nested(const server::Origin& origin) {
  return origin.seat != nullptr || !origin.cancellations.empty();
}

}  // namespace ingot
