#pragma once

#include <cstdint>
#include <string>

#include "server/request.h"

namespace ingot::server {

/// A listener, on threads of its own. Making one takes its address, or throws. Use it from one
/// thread. Destroy it only after the threads that run models have ended, since the last of them may
/// still be letting go of a client.
class FrontEnd {
 public:
  virtual ~FrontEnd() = default;

  /// Begins to accept clients.
  virtual void start() = 0;
  /// Stops accepting clients, and returns at once. Those that are connected are still served, and
  /// asked to take their next requests elsewhere.
  virtual void retire() = 0;
  /// Only after retire().
  [[nodiscard]] virtual bool has_clients() = 0;
  /// Stops accepting clients and requests, and returns at once. Requests that have begun may go on
  /// until `deadline`, and are then cancelled.
  virtual void drain(Clock::time_point deadline) = 0;
  /// After drain(), returns when no client is left. Both may be repeated, and need no start().
  virtual void wait() = 0;

  /// Such as "127.0.0.1:8000" or "[::1]:8000", with the real port.
  [[nodiscard]] virtual std::string address() const = 0;
  [[nodiscard]] virtual std::uint16_t port() const = 0;
  [[nodiscard]] virtual bool is_loopback() const = 0;
};

}  // namespace ingot::server
