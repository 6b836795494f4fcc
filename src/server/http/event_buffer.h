#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace ingot::server {

/// Server-sent events on their way from a model's thread to the one that writes them, which takes
/// all that have gathered at once. It serves one stream after another. Thread-safe.
class EventBuffer {
 public:
  /// What the caller must have the writer do.
  enum class Duty : std::uint8_t {
    kNone,
    /// Call take() until it gives nothing, or the last events.
    kWrite,
    /// Give up on a reader that is too far behind. All later events are dropped.
    kClose,
  };

  struct Events {
    std::string text;
    bool last = false;
  };

  /// An event of any size is accepted when no other waits.
  explicit EventBuffer(std::size_t max_backlog) : max_backlog_(max_backlog) {}

  [[nodiscard]] Duty add(std::string_view data);
  [[nodiscard]] Duty end();
  /// What it returns counts as waiting until the next call.
  std::optional<Events> take();
  /// The bytes that wait.
  [[nodiscard]] std::size_t backlog();

 private:
  Duty wake_writer();

  const std::size_t max_backlog_;
  std::mutex mutex_;
  Events waiting_;
  std::size_t being_written_ = 0;
  bool writer_awake_ = false;
  bool overflowed_ = false;
};

}  // namespace ingot::server
