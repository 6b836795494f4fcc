#pragma once

#include <functional>
#include <string_view>
#include <thread>

#include "engine/file.h"
#include "server/protocol/port.h"
#include "server/request.h"

namespace ingot::server {

/// Accepts a port's connections on a thread of its own. Processes that share a socket take turns.
class Acceptor {
 public:
  /// Makes `port` listen, which must outlive it. `adopt` takes over each socket, and closes it in
  /// time, even if it throws the reason for a refusal. While `is_full`, clients wait in the kernel.
  /// Both are called on the thread.
  Acceptor(Port& port, std::function<void(int)> adopt, std::function<bool()> is_full = nullptr);
  /// Stops the port listening. Every connection that was accepted has been adopted by then.
  ~Acceptor();

 private:
  void run(const std::stop_token& stop);
  [[nodiscard]] bool await_turn() const;
  void hand_over(int socket);
  void warn(std::string_view problem);

  Port& port_;
  const std::function<void(int)> adopt_;
  const std::function<bool()> is_full_;
  const File events_;
  /// Wakes the thread when it is to stop.
  const File bell_;
  Clock::time_point next_warning_;
  std::jthread thread_;
};

}  // namespace ingot::server
