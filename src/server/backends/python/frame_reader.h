#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace ingot::server {

struct ReceivedFrame {
  std::string_view json;
  std::span<const std::byte> payload;
};

/// Cuts what a worker sends into frames. Use it from one thread at a time.
class FrameReader {
 public:
  /// Takes in some of what the socket has, without blocking. False if it will never have more.
  bool read(int socket);
  /// The next frame that is whole, which lasts until the next read(). Throws for one too large.
  std::optional<ReceivedFrame> next();

 private:
  /// Grows with what has come, and not with what a header promises.
  std::vector<char> buffer_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace ingot::server
