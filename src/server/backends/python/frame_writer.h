#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/file.h"
#include "server/backends/python/frame.h"
#include "server/backends/python/poller.h"

namespace ingot::server {

/// Sends frames, with the segments that they name, and never blocks. Thread-safe.
class FrameWriter {
 public:
  /// Told why nothing more can be sent, such as "does not read". It must not use the writer.
  using OnFailure = std::function<void(std::string)>;

  /// While frames wait, the socket is in `poller`, and whoever sees it ready calls flush(). That
  /// and `on_failure` are used until close(). A frame of any size may wait if no other does.
  FrameWriter(File socket, Poller& poller, OnFailure on_failure,
              std::size_t max_backlog = 512 << 20);

  [[nodiscard]] int descriptor() const { return socket_.descriptor(); }

  /// `attachment` goes as the first descriptor. Does nothing once either side has closed.
  void send(Frame frame, std::optional<File> attachment = {});
  void flush();
  /// Drops what waits, and tells the worker that no more follows.
  void close();

 private:
  struct Waiting {
    std::string bytes;
    std::size_t sent = 0;
    std::optional<File> attachment;
    std::vector<std::shared_ptr<const Segment>> segments;
  };

  // These need the lock.
  /// Adds `segments` and `forget`, and returns the former.
  std::vector<std::shared_ptr<const Segment>> announce(Frame& frame);
  /// Whether the rest must wait for room in the socket.
  bool write(Waiting& frame);
  void stop();

  const File socket_;
  Poller& poller_;
  const OnFailure on_failure_;
  const std::size_t max_backlog_;

  std::mutex mutex_;
  bool closed_ = false;
  std::deque<Waiting> waiting_;
  std::size_t backlog_ = 0;
  bool polled_ = false;
  /// The segments that the worker has been told of on this socket, by id.
  std::map<std::uint64_t, std::weak_ptr<const Segment>> known_;
};

}  // namespace ingot::server
