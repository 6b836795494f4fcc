#include "server/backends/python/frame_reader.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/fail.h"
#include "server/backends/python/frame.h"

namespace ingot::server {

bool FrameReader::read(int socket) {
  constexpr std::size_t kUsualSize = 64 << 10;
  constexpr std::size_t kMostKept = 4 << 20;
  if (begin_ > 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
  if (end_ == 0 && buffer_.size() > kMostKept) buffer_ = std::vector<char>();
  if (end_ == buffer_.size()) buffer_.resize(std::max(kUsualSize, 2 * end_));

  const ssize_t count = recv(socket, &buffer_[end_], buffer_.size() - end_, MSG_DONTWAIT);
  if (count < 0) return errno == EAGAIN || errno == EINTR;
  end_ += static_cast<std::size_t>(count);
  return count > 0;
}

std::optional<ReceivedFrame> FrameReader::next() {
  FrameHeader header;
  if (end_ - begin_ < sizeof(header)) return {};
  std::memcpy(&header, &buffer_[begin_], sizeof(header));
  if (header.json_size > FrameHeader::kMostJsonBytes ||
      header.payload_size > FrameHeader::kMostPayloadBytes) {
    fail(Code::kInternal, "a frame of {} bytes of JSON and {} of payload is too large",
         header.json_size, header.payload_size);
  }
  const std::size_t size = sizeof(header) + header.json_size + header.payload_size;
  if (end_ - begin_ < size) return {};
  const char* json = buffer_.data() + begin_ + sizeof(header);
  begin_ += size;
  return ReceivedFrame{
      .json = {json, header.json_size},
      .payload = std::as_bytes(std::span(json + header.json_size, header.payload_size))};
}

}  // namespace ingot::server
