#include "server/http/wire.h"

#include <fmt/format.h>

#include <boost/beast/core/string.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <iterator>
#include <utility>

#include "server/http/json/request.h"

namespace ingot::server {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr const char* kJsonSizeHeader = "Inference-Header-Content-Length";

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

}  // namespace

/// Keeps the few headers that matter as Beast finds them, which spares an allocation for each.
class RequestParser::Message final : public http::basic_parser<true> {
 public:
  explicit Message(std::size_t max_body_size) : max_body_size_(max_body_size) {
    header_limit(kMaxHeaderSize);
    body_limit(max_body_size);
  }

  Event parse(std::string_view& bytes) {
    while (!bytes.empty()) {
      const bool in_header = !is_header_done();
      beast::error_code error;
      const std::size_t used = put(boost::asio::buffer(bytes), error);
      bytes.remove_prefix(used);
      // Beast's own limit misses headers that arrive line by line, and all of a chunk's.
      if (in_header) header_size_ += used;
      const bool stalled = error == http::error::need_more;
      if (header_size_ > kMaxHeaderSize || (stalled && bytes.size() > kMaxHeaderSize)) {
        error = http::error::header_limit;
      }
      if (error && error != http::error::need_more) refuse(error);

      if (refusal) return Event::kRefusal;
      if (is_done()) return Event::kRequest;
      if (stalled) break;
      if (in_header && expects_continue_) return Event::kContinue;
    }
    return Event::kNeedMore;
  }

  HttpRequest request;
  std::optional<HttpResponse> refusal;

 private:
  void refuse(unsigned status, std::string_view message) {
    if (!refusal) refusal = error_response(status, message);
  }

  void refuse(const beast::error_code& error) {
    if (error == http::error::header_limit) {
      refuse(431, fmt::format("the request's headers exceed {} bytes", kMaxHeaderSize));
    } else if (error == http::error::body_limit) {
      refuse(413, fmt::format("the request's body exceeds the limit of {} bytes. Send less at a "
                              "time, or raise --http-max-input-size",
                              max_body_size_));
    } else {
      refuse(400, "the request is not valid HTTP/1.1: " + error.message());
    }
  }

  void on_request_impl(http::verb, beast::string_view method, beast::string_view target,
                       int version, beast::error_code&) override {
    request.method = view(method);
    request.target = view(target);
    version_ = version;
  }

  void on_field_impl(http::field field, beast::string_view name, beast::string_view value,
                     beast::error_code&) override {
    if (is_header_done()) return;  // A trailer.
    if (field == http::field::expect) {
      expects_continue_ = version_ >= 11 && beast::iequals(value, "100-continue");
    } else if ((field == http::field::content_encoding && !beast::iequals(value, "identity")) ||
               (field == http::field::transfer_encoding && !beast::iequals(value, "chunked"))) {
      refuse(501, fmt::format("'{}: {}' is not supported: send the body without compression",
                              view(name), view(value)));
    } else if (beast::iequals(name, kJsonSizeHeader)) {
      std::size_t size = 0;
      const auto [end, error] = std::from_chars(value.begin(), value.end(), size);
      if (error != std::errc() || end != value.end() || request.json_size.value_or(size) != size) {
        refuse(400, fmt::format("{} must be one number of bytes, got '{}'", kJsonSizeHeader,
                                view(value)));
      }
      request.json_size = size;
    }
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>& size, beast::error_code&) override {
    // Only addresses: pages are not taken until bytes arrive to fill them.
    if (size) request.body.reserve(*size + kBodyPadding);
  }

  std::size_t on_body_impl(beast::string_view bytes, beast::error_code&) override {
    request.body += view(bytes);
    return bytes.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, beast::string_view bytes,
                                 beast::error_code& error) override {
    return on_body_impl(bytes, error);
  }

  void on_response_impl(int, beast::string_view, int, beast::error_code&) override {}
  void on_header_impl(beast::error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, beast::string_view, beast::error_code&) override {}
  void on_finish_impl(beast::error_code&) override {}

  const std::size_t max_body_size_;
  std::size_t header_size_ = 0;
  int version_ = 0;
  bool expects_continue_ = false;
};

RequestParser::RequestParser(std::size_t max_body_size) : max_body_size_(max_body_size) {}
RequestParser::~RequestParser() = default;

RequestParser::Event RequestParser::parse(std::string_view& bytes) {
  if (!message_) {
    // Some clients end a body with a line break that they do not count (RFC 9112, section 2.2).
    bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    if (bytes.empty()) return Event::kNeedMore;
    message_ = std::make_unique<Message>(max_body_size_);
  }
  return message_->parse(bytes);
}

bool RequestParser::started() const { return message_ != nullptr; }
bool RequestParser::keep_alive() const { return message_->keep_alive(); }
HttpRequest RequestParser::take_request() {
  return std::move(std::exchange(message_, {})->request);
}
HttpResponse RequestParser::take_refusal() { return std::move(message_->refusal).value(); }

void write_head(std::string& head, const HttpResponse& response, bool keep_alive) {
  std::size_t size = response.json.size();
  for (const Tensor& tensor : response.binary) size += tensor.byte_size();

  head.clear();
  const auto out = std::back_inserter(head);
  fmt::format_to(out, "HTTP/1.1 {} {}\r\nContent-Length: {}\r\nConnection: {}\r\n", response.status,
                 view(http::obsolete_reason(http::int_to_status(response.status))), size,
                 keep_alive ? "keep-alive" : "close");
  if (!response.binary.empty()) {
    fmt::format_to(out, "Content-Type: application/octet-stream\r\n{}: {}\r\n", kJsonSizeHeader,
                   response.json.size());
  } else if (size > 0) {
    head += "Content-Type: application/json\r\n";
  }
  if (!response.allow.empty()) fmt::format_to(out, "Allow: {}\r\n", response.allow);
  head += "\r\n";
}

}  // namespace ingot::server
