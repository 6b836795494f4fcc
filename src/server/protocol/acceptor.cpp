#include "server/protocol/acceptor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <exception>
#include <system_error>
#include <utility>

#include "core/log.h"

namespace ingot::server {
namespace {

/// What is lacking, usually descriptors, comes back only when other connections close.
constexpr auto kPause = std::chrono::milliseconds(100);

File opened(int descriptor, const Port& port) {
  if (descriptor < 0) fail_with_errno("listen on", port.address());
  return {descriptor, port.address()};
}

}  // namespace

Acceptor::Acceptor(Port& port, std::function<void(int)> adopt, std::function<bool()> is_full)
    : port_(port),
      adopt_(std::move(adopt)),
      is_full_(std::move(is_full)),
      events_(opened(epoll_create1(EPOLL_CLOEXEC), port)),
      bell_(opened(eventfd(0, EFD_CLOEXEC), port)) {
  epoll_event rung{.events = EPOLLIN};
  if (epoll_ctl(events_.descriptor(), EPOLL_CTL_ADD, bell_.descriptor(), &rung) != 0) {
    fail_with_errno("listen on", port.address());
  }
  port_.listen();
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

Acceptor::~Acceptor() {
  thread_.request_stop();
  eventfd_write(bell_.descriptor(), 1);
  thread_.join();
  port_.stop_listening();
}

void Acceptor::run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    if (is_full_ && is_full_()) {
      std::this_thread::sleep_for(kPause);
      continue;
    }
    // Even if it is to stop by now, since no other process has been woken for this client.
    const int socket =
        await_turn() ? accept4(port_.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)
                     : -1;
    const int error = errno;
    if (socket >= 0) {
      hand_over(socket);
    } else if (error != EAGAIN && error != EINTR && error != ECONNABORTED) {
      warn(std::generic_category().message(error) +
           (error == EMFILE ? ". Raise 'ulimit -n', or lower --max-connections" : ""));
      std::this_thread::sleep_for(kPause);
    }
  }
}

/// The kernel wakes the first in line. Joining the line anew for each client keeps one process from
/// getting them all. Sets errno if it fails.
bool Acceptor::await_turn() const {
  epoll_event event{.events = EPOLLIN | EPOLLEXCLUSIVE};
  if (epoll_ctl(events_.descriptor(), EPOLL_CTL_ADD, port_.descriptor(), &event) != 0) return false;
  epoll_wait(events_.descriptor(), &event, 1, -1);
  return epoll_ctl(events_.descriptor(), EPOLL_CTL_DEL, port_.descriptor(), nullptr) == 0;
}

void Acceptor::hand_over(int socket) {
  try {
    adopt_(socket);
  } catch (const std::exception& error) {
    warn(error.what());
  }
}

void Acceptor::warn(std::string_view problem) {
  const Clock::time_point now = Clock::now();
  if (now < next_warning_) return;
  next_warning_ = now + std::chrono::minutes(1);
  log::warning("cannot accept a connection on {}: {}", port_.address(), problem);
}

}  // namespace ingot::server
