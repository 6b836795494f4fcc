#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstdint>
#include <span>

#include "engine/file.h"
#include "server/request.h"

namespace ingot::server {

/// A set of descriptors to wait for. One thread at a time may wait, while any changes the set.
class Poller {
 public:
  Poller();

  /// Readable while any of the set is ready.
  [[nodiscard]] int descriptor() const { return file_.descriptor(); }

  void add(int descriptor, std::uint32_t events) { control(EPOLL_CTL_ADD, descriptor, events); }
  void change(int descriptor, std::uint32_t events) { control(EPOLL_CTL_MOD, descriptor, events); }
  void remove(int descriptor) { control(EPOLL_CTL_DEL, descriptor, 0); }

  /// Those that are ready, each in `data.fd`. A signal may end the wait early with none.
  std::span<const epoll_event> wait_until(Clock::time_point deadline);

 private:
  void control(int operation, int descriptor, std::uint32_t events);

  File file_;
  std::array<epoll_event, 4> ready_{};
};

}  // namespace ingot::server
