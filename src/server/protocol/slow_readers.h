// How a model that streams learns that it should wait for its reader.
#pragma once

#include <cstddef>
#include <functional>

#include "server/request.h"

namespace ingot::server {

/// While it exists, reader_is_behind() knows the reader of the requests that have this token.
class ReaderWatch {
 public:
  /// `unread` gives the bytes that wait for the reader, whose stream fails beyond `max_backlog`. It
  /// is called on any thread, and must not block.
  ReaderWatch(CancellationToken token, std::size_t max_backlog,
              std::function<std::size_t()> unread);
  ReaderWatch(const ReaderWatch&) = delete;
  ReaderWatch& operator=(const ReaderWatch&) = delete;
  ~ReaderWatch();

 private:
  friend bool reader_is_behind(const Request& request);

  const CancellationToken token_;
  const std::size_t max_backlog_;
  const std::function<std::size_t()> unread_;
};

/// Whether a model that can wait should, before its next response. Thread-safe.
bool reader_is_behind(const Request& request);

}  // namespace ingot::server
