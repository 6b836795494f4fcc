// HTTP/1.1 as bytes. Beast stays behind this header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/message.h"
#include "server/protocol/byte_budget.h"
#include "server/protocol/compression.h"
#include "server/protocol/listen_options.h"

namespace ingot::server {

/// What a request allows its response.
struct ResponseForm {
  bool keep_alive = false;
  /// False for HTTP/1.0, where a body of unknown length ends with the connection.
  bool chunked = false;
  bool head_only = false;
  Coding coding = Coding::kIdentity;
};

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

  /// Charges `share`, which must outlive it, for bodies. Limits::max_header_size bounds the request
  /// line and headers together, and likewise a chunk's header or the trailers.
  /// Without `wants_body`, every body is kept.
  RequestParser(const Limits& limits, ByteBudget::Share& share, BodyFilter wants_body = nullptr);
  ~RequestParser();

  /// Removes what it has used from `bytes`. The rest must be passed again, with what follows it.
  /// Throws if a body is corrupt or over budget, which also ends the stream.
  Event parse(std::string_view& bytes);

  /// Whether part of a request has been read.
  [[nodiscard]] bool started() const;
  /// After kRequest.
  [[nodiscard]] ResponseForm response_form() const;
  /// Also makes the parser ready for the next one.
  HttpRequest take_request();
  HttpResponse take_refusal();
  /// Lets go of the request that it has begun.
  void abandon();

 private:
  class Message;
  struct State;

  const std::unique_ptr<State> state_;
};

/// The same response with its whole body compressed, as its text. `coding` is not kIdentity.
HttpResponse compressed(HttpResponse response, Coding coding);

/// Replaces `head` with the response's status line and headers.
void write_head(std::string& head, const HttpResponse& response, bool keep_alive);
/// The same for a stream of server-sent events.
void write_events_head(std::string& head, const ResponseForm& form);

}  // namespace ingot::server
