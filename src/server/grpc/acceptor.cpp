#include "server/grpc/acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "core/log.h"

namespace ingot::server::rpc {
namespace {

/// 0 for a descriptor that is not open.
ino_t inode_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Acceptor::Acceptor(const Port& port, std::size_t max_connections, std::function<void(int)> adopt)
    : port_(port),
      max_connections_(max_connections),
      adopt_(std::move(adopt)),
      thread_([this](const std::stop_token& stop) { run(stop); }) {}

Acceptor::~Acceptor() {
  thread_.request_stop();
  shutdown(port_.descriptor(), SHUT_RDWR);  // Wakes the thread.
}

void Acceptor::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const int socket = accept4(port_.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    const int error = errno;
    if (socket >= 0) {
      admit(socket);
    } else if (error != EINTR && error != ECONNABORTED && !stop.stop_requested()) {
      warn(std::generic_category().message(error) +
           (error == EMFILE ? ". Raise 'ulimit -n', or lower --max-connections" : ""));
      // What is lacking, usually descriptors, comes back only when other connections close.
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
}

void Acceptor::admit(int socket) {
  if (!has_room()) {
    close(socket);
    warn(fmt::format("{} are open already. Raise --max-connections", max_connections_));
    return;
  }
  const int yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  sockets_[socket] = inode_of(socket);
  adopt_(socket);
}

bool Acceptor::has_room() {
  if (sockets_.size() >= max_connections_) {
    std::erase_if(sockets_,
                  [](const auto& entry) { return inode_of(entry.first) != entry.second; });
  }
  return sockets_.size() < max_connections_;
}

void Acceptor::warn(std::string_view problem) {
  const Clock::time_point now = Clock::now();
  if (now < next_warning_) return;
  next_warning_ = now + std::chrono::minutes(1);
  log::warning("cannot accept a gRPC connection: {}", problem);
}

}  // namespace ingot::server::rpc
