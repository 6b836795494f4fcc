#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/file.h"
#include "server/protocol/listen_options.h"

namespace ingot::server {

/// A TCP address that this process has taken, or shares with others. On one of its own, clients are
/// turned away until listen().
class Port {
 public:
  /// Throws, and names `flag` if the port is busy.
  Port(const ListenOptions& options, std::string_view flag);

  /// The socket does not block from here on.
  void listen();
  /// A shared socket goes on listening for the others.
  void stop_listening();

  [[nodiscard]] int descriptor() const { return socket_.descriptor(); }
  /// Such as "127.0.0.1:8000" or "[::1]:8000".
  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::uint16_t number() const { return number_; }
  [[nodiscard]] bool is_loopback() const;

 private:
  void take(const std::string& host);
  void share(int socket);
  void reuse_address() const;
  [[noreturn]] void fail_to_listen() const;

  std::string flag_;
  bool shared_;
  File socket_;
  /// In digits.
  std::string host_;
  std::uint16_t number_;
};

/// Throws unless `descriptor` is a TCP socket that listens.
void check_listening_socket(int descriptor);

}  // namespace ingot::server
