#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <map>
#include <string_view>
#include <thread>

#include "server/protocol/port.h"
#include "server/request.h"

namespace ingot::server::rpc {

/// Accepts connections on a thread of its own, and closes those beyond a limit at once. gRPC's own
/// listener has no such limit, and cannot take its port before it serves.
class Acceptor {
 public:
  /// `port` must be listening, and outlive it. `adopt` takes over each socket, and closes it in
  /// time.
  Acceptor(const Port& port, std::size_t max_connections, std::function<void(int)> adopt);
  /// Stops the port listening.
  ~Acceptor();

 private:
  void run(const std::stop_token& stop);
  void admit(int socket);
  [[nodiscard]] bool has_room();
  void warn(std::string_view problem);

  const Port& port_;
  const std::size_t max_connections_;
  const std::function<void(int)> adopt_;
  /// The inode of each socket given away, by descriptor. Nobody says when one has been closed, but
  /// the descriptor then has another inode or none.
  std::map<int, ino_t> sockets_;
  Clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace ingot::server::rpc
