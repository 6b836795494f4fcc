// HTTP/1.1 as bytes. Beast stays behind this header.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace ingot::server {

/// The request line and headers together, and likewise a chunk's header or the trailers.
constexpr std::size_t kMaxHeaderSize = 32 << 10;

/// Parses the requests of one connection, in turn, from bytes cut anywhere.
class RequestParser {
 public:
  enum class Event : std::uint8_t {
    kNeedMore,
    /// The client waits for "100 Continue" before it sends the body.
    kContinue,
    /// take_request() has a request.
    kRequest,
    /// take_refusal() says what was wrong. The rest of the stream cannot be read.
    kRefusal,
  };

  explicit RequestParser(std::size_t max_body_size);
  ~RequestParser();

  /// Removes what it has used from `bytes`. The rest must be passed again, with what follows it.
  Event parse(std::string_view& bytes);

  /// Whether part of a request has been read.
  [[nodiscard]] bool started() const;
  /// After kRequest: whether the client will keep the connection for another.
  [[nodiscard]] bool keep_alive() const;
  /// Also makes the parser ready for the next one.
  HttpRequest take_request();
  HttpResponse take_refusal();

 private:
  class Message;

  const std::size_t max_body_size_;
  std::unique_ptr<Message> message_;
};

/// Replaces `head` with the response's status line and headers.
void write_head(std::string& head, const HttpResponse& response, bool keep_alive);

}  // namespace ingot::server
