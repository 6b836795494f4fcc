#include "server/backends/python/poller.h"

#include <algorithm>
#include <cerrno>
#include <climits>

namespace ingot::server {
namespace {

int milliseconds_until(Clock::time_point deadline) {
  if (deadline == Clock::time_point::max()) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, INT_MAX));
}

}  // namespace

Poller::Poller() : file_(epoll_create1(EPOLL_CLOEXEC), "a worker's sockets") {
  if (descriptor() < 0) fail_with_errno("watch", file_.name());
}

std::span<const epoll_event> Poller::wait_until(Clock::time_point deadline) {
  const int count = epoll_wait(descriptor(), ready_.data(), static_cast<int>(ready_.size()),
                               milliseconds_until(deadline));
  if (count < 0 && errno != EINTR) fail_with_errno("watch", file_.name());
  return std::span(ready_).first(std::max(count, 0));
}

void Poller::control(int operation, int descriptor, std::uint32_t events) {
  epoll_event event{.events = events, .data = {.fd = descriptor}};
  if (epoll_ctl(file_.descriptor(), operation, descriptor, &event) != 0) {
    fail_with_errno("watch", file_.name());
  }
}

}  // namespace ingot::server
