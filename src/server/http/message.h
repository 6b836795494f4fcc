// What the routes and the transport know of each other.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ingot/error.h"
#include "ingot/tensor.h"
#include "server/request.h"

namespace ingot::server {

/// The JSON decoder reads ahead by this much. A body with as much spare capacity is not copied.
constexpr std::size_t kBodyPadding = 64;

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;
  std::string target;
  /// All but those that the transport acts on. Names are in lower case.
  HttpHeaders headers;
  /// The header Inference-Header-Content-Length.
  std::optional<std::size_t> json_size;
  /// Decompressed.
  std::string body;
  /// Whether the listener's address is a loopback one.
  bool loopback = true;
  Clock::time_point first_byte;

  [[nodiscard]] std::optional<std::string_view> header(std::string_view name) const;
};

struct HttpResponse {
  unsigned status = 200;
  /// The body is the text, which may be empty, and then the bytes of each tensor.
  std::string text;
  std::vector<Tensor> binary;
  /// Of a body without tensors. A literal, or empty to leave it to `headers`.
  std::string_view content_type = "application/json";
  /// Any more, such as Allow. They are sent as they are, so a client's text must be checked.
  HttpHeaders headers;
  /// Whether Accept-Encoding applies. tritonclient's asyncio client sends that with every request,
  /// but decompresses only the results of inference.
  bool compressible = false;
};

/// The protocol's {"error": message}.
HttpResponse error_response(unsigned status, std::string_view message);
/// The same, with Triton's status for the error's code.
HttpResponse error_response(const Error& error);

/// The client that waits for a response. Its methods never block, and may be called on any thread,
/// one at a time. A request gets either one respond(), or any number of send_event() and then
/// end_events().
class HttpClient {
 public:
  virtual ~HttpClient() = default;

  virtual void respond(HttpResponse response) = 0;
  /// Sends a server-sent event, under status 200. `data` is one line.
  virtual void send_event(std::string data) = 0;
  virtual void end_events() = 0;
  /// Cancelled when the client goes away, or falls too far behind its events.
  [[nodiscard]] virtual const CancellationToken& cancellation() const = 0;
};

/// Answers the client now or later, errors included. It must neither block nor throw.
using HttpHandler = std::function<void(HttpRequest, const std::shared_ptr<HttpClient>&)>;

/// Says from a request's headers whether its body can matter. If not, the body is read and dropped,
/// and the handler sees an empty one.
using BodyFilter = std::function<bool(const HttpRequest&)>;

}  // namespace ingot::server
