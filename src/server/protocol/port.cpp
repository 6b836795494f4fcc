#include "server/protocol/port.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "core/fail.h"

namespace ingot::server {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found)) {
    fail(Code::kInvalidArgument, "cannot find the host '{}': {}", host, gai_strerror(error));
  }
  return {found, freeaddrinfo};
}

std::string digits_of(const sockaddr* address, socklen_t size) {
  char digits[NI_MAXHOST] = "";
  getnameinfo(address, size, digits, sizeof digits, nullptr, 0, NI_NUMERICHOST);
  return digits;
}

/// Has room for an IPv4 address too, which keeps its port in the same place.
sockaddr_in6 address_of(int socket) {
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return address;
}

/// -1 if `descriptor` is no socket.
int socket_option(int descriptor, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(descriptor, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

}  // namespace

void check_listening_socket(int descriptor) {
  if (socket_option(descriptor, SO_PROTOCOL) != IPPROTO_TCP) {
    fail(Code::kInvalidArgument, "descriptor {} is not a TCP socket", descriptor);
  }
  if (socket_option(descriptor, SO_ACCEPTCONN) != 1) {
    fail(Code::kInvalidArgument, "descriptor {} is not listening. Call listen() on it first",
         descriptor);
  }
}

Port::Port(const ListenOptions& options, std::string_view flag)
    : flag_(flag),
      shared_(options.socket.has_value()),
      socket_(-1, options.host),
      number_(options.port) {
  if (options.socket) {
    share(*options.socket);
  } else {
    take(options.host);
  }
  number_ = ntohs(address_of(descriptor()).sin6_port);
}

void Port::share(int socket) {
  // Again, since a program may have closed it between two starts.
  check_listening_socket(socket);
  const sockaddr_in6 address = address_of(socket);
  host_ = digits_of(reinterpret_cast<const sockaddr*>(&address), sizeof address);
  const int duplicate = fcntl(socket, F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0) fail_with_errno("listen on", host_);
  socket_ = File(duplicate, host_);
}

void Port::take(const std::string& host) {
  const Addresses address = resolve(host, number_);
  host_ = digits_of(address->ai_addr, address->ai_addrlen);
  const int opened = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (opened < 0) fail_to_listen();
  socket_ = File(opened, host);

  // Sockets that all reuse an address can share it until one listens. So this reuses it only where
  // the connections of an earlier run are in the way.
  if (bind(descriptor(), address->ai_addr, address->ai_addrlen) != 0) {
    reuse_address();
    if (bind(descriptor(), address->ai_addr, address->ai_addrlen) != 0) fail_to_listen();
  }
}

void Port::listen() {
  // Another process may take the client that woke this one.
  fcntl(descriptor(), F_SETFL, fcntl(descriptor(), F_GETFL) | O_NONBLOCK);
  if (shared_) return;
  // Connections inherit this, and so let a restart take the port before they have expired.
  reuse_address();
  if (::listen(descriptor(), SOMAXCONN) != 0) fail_to_listen();
}

void Port::stop_listening() {
  // Closing would not do if the program has forked.
  if (!shared_) shutdown(descriptor(), SHUT_RDWR);
  socket_ = File(-1, host_);
}

std::string Port::address() const {
  return host_.find(':') == std::string::npos ? fmt::format("{}:{}", host_, number_)
                                              : fmt::format("[{}]:{}", host_, number_);
}

bool Port::is_loopback() const {
  return host_.starts_with("127.") || host_.starts_with("::ffff:127.") || host_ == "::1";
}

void Port::reuse_address() const {
  const int yes = 1;
  setsockopt(descriptor(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
}

void Port::fail_to_listen() const {
  const int error = errno;
  fail(Code::kUnavailable, "cannot listen on {}: {}. {}", address(),
       std::generic_category().message(error),
       error == EADDRNOTAVAIL || error == EAFNOSUPPORT
           ? "Give --host an address of this machine"
           : fmt::format("Choose another {}, or 0 for a free one", flag_));
}

}  // namespace ingot::server
