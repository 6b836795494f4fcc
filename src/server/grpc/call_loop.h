#pragma once

#include <atomic>
#include <cstddef>
#include <memory>

#include "server/grpc/call.h"
#include "server/protocol/listen_options.h"

namespace grpc {
class AsyncGenericService;
class ServerCompletionQueue;
}  // namespace grpc

namespace ingot::server::rpc {

/// What the loops of one server share. It outlives them.
struct LoopContext {
  grpc::AsyncGenericService& service;
  Dispatcher dispatch;
  Limits limits;
  std::atomic<std::size_t> open_calls = 0;
};

/// A thread that takes calls from a completion queue and serves them, so that no call needs a lock.
/// Use it from one other thread.
class CallLoop {
 public:
  /// The queue's server must have started, and be shut down before this is destroyed.
  CallLoop(LoopContext& context, grpc::ServerCompletionQueue& queue);
  /// Shuts the queue down.
  ~CallLoop();

  /// Tells the handlers that the server is stopping.
  void drain();
  /// Returns at `deadline`, or once the server takes no more calls and those of this loop are over.
  void wait_until(Clock::time_point deadline) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::server::rpc
