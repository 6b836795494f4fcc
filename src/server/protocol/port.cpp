#include "server/protocol/port.h"

#include <netdb.h>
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

std::string digits_of(const addrinfo& address) {
  char digits[NI_MAXHOST] = "";
  getnameinfo(address.ai_addr, address.ai_addrlen, digits, sizeof digits, nullptr, 0,
              NI_NUMERICHOST);
  return digits;
}

std::uint16_t port_of(int socket) {
  sockaddr_in6 address{};  // IPv4 keeps its port in the same place.
  socklen_t size = sizeof address;
  getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

}  // namespace

Port::Port(const std::string& host, std::uint16_t number, std::string_view flag)
    : flag_(flag), socket_(-1, host), number_(number) {
  const Addresses address = resolve(host, number);
  host_ = digits_of(*address);
  const int opened = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (opened < 0) fail_to_listen();
  socket_ = File(opened, host);

  // Sockets that all reuse an address can share it until one listens. So this reuses it only where
  // the connections of an earlier run are in the way.
  if (bind(descriptor(), address->ai_addr, address->ai_addrlen) != 0) {
    reuse_address();
    if (bind(descriptor(), address->ai_addr, address->ai_addrlen) != 0) fail_to_listen();
  }
  number_ = port_of(descriptor());
}

void Port::listen() {
  // Connections inherit this, and so let a restart take the port before they have expired.
  reuse_address();
  if (::listen(descriptor(), SOMAXCONN) != 0) fail_to_listen();
}

std::string Port::address() const {
  return host_.find(':') == std::string::npos ? fmt::format("{}:{}", host_, number_)
                                              : fmt::format("[{}]:{}", host_, number_);
}

bool Port::is_loopback() const { return host_.starts_with("127.") || host_ == "::1"; }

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
