#include "server/http/event_buffer.h"

#include <utility>

namespace ingot::server {

EventBuffer::Duty EventBuffer::add(std::string_view data) {
  const std::lock_guard lock(mutex_);
  if (overflowed_) return Duty::kNone;
  const std::size_t backlog = being_written_ + waiting_.text.size();
  if (backlog > 0 && backlog + data.size() > max_backlog_) {
    overflowed_ = true;
    std::exchange(waiting_, {});
    return Duty::kClose;
  }
  waiting_.text.append("data: ").append(data).append("\n\n");
  return wake_writer();
}

EventBuffer::Duty EventBuffer::end() {
  const std::lock_guard lock(mutex_);
  if (overflowed_) return Duty::kNone;
  waiting_.last = true;
  return wake_writer();
}

std::optional<EventBuffer::Events> EventBuffer::take() {
  const std::lock_guard lock(mutex_);
  Events events = std::exchange(waiting_, {});
  writer_awake_ = !events.text.empty() && !events.last;
  being_written_ = writer_awake_ ? events.text.size() : 0;
  if (events.text.empty() && !events.last) return {};
  return events;
}

std::size_t EventBuffer::backlog() {
  const std::lock_guard lock(mutex_);
  return being_written_ + waiting_.text.size();
}

EventBuffer::Duty EventBuffer::wake_writer() {
  return std::exchange(writer_awake_, true) ? Duty::kNone : Duty::kWrite;
}

}  // namespace ingot::server
