#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "engine/file.h"

namespace ingot::server {

/// A TCP address that this process has taken. Clients are turned away until listen().
class Port {
 public:
  /// `number` 0 picks a free one. Throws, and names `flag` if the port is busy.
  Port(const std::string& host, std::uint16_t number, std::string_view flag);

  void listen();

  [[nodiscard]] int descriptor() const { return socket_.descriptor(); }
  /// Such as "127.0.0.1:8000" or "[::1]:8000".
  [[nodiscard]] std::string address() const;
  [[nodiscard]] std::uint16_t number() const { return number_; }
  [[nodiscard]] bool is_loopback() const;

 private:
  void reuse_address() const;
  [[noreturn]] void fail_to_listen() const;

  std::string flag_;
  File socket_;
  /// In digits.
  std::string host_;
  std::uint16_t number_;
};

}  // namespace ingot::server
