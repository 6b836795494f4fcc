#include "server/http/wire.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/beast/core/string.hpp>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/rfc7230.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "server/http/request_body.h"

namespace ingot::server {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;

constexpr const char* kJsonSizeHeader = "Inference-Header-Content-Length";
constexpr std::string_view kBinaryType = "application/octet-stream";

std::string_view view(beast::string_view text) { return {text.data(), text.size()}; }

std::optional<Coding> coding_named(beast::string_view name) {
  if (beast::iequals(name, "gzip") || beast::iequals(name, "x-gzip")) return Coding::kGzip;
  if (beast::iequals(name, "deflate")) return Coding::kDeflate;
  if (beast::iequals(name, "identity") || name.empty()) return Coding::kIdentity;
  return {};
}

/// The weights in a request's Accept-Encoding headers.
class AcceptedCodings {
 public:
  void add(beast::string_view header) {
    // Given a whole list, Beast gives a last item without parameters those of the one before.
    while (!header.empty()) {
      const std::size_t size = std::min(header.find(','), header.size() - 1) + 1;
      add_item(header.substr(0, size));
      header.remove_prefix(size);
    }
  }

  [[nodiscard]] Coding best() const {
    const Coding coding =
        weight_of(Coding::kGzip) >= weight_of(Coding::kDeflate) ? Coding::kGzip : Coding::kDeflate;
    const float weight = weight_of(coding);
    return weight > 0 && weight >= weight_of(Coding::kIdentity) ? coding : Coding::kIdentity;
  }

 private:
  void add_item(beast::string_view item) {
    for (const auto& [name, parameters] : http::ext_list(item)) {
      float weight = 1;
      for (const auto& [key, value] : parameters) {
        if (beast::iequals(key, "q")) std::from_chars(value.begin(), value.end(), weight);
      }
      if (name == "*") others_ = weight;
      if (const auto coding = coding_named(name)) named_[static_cast<int>(*coding)] = weight;
    }
  }

  [[nodiscard]] float weight_of(Coding coding) const {
    return named_[static_cast<int>(coding)].value_or(others_);
  }

  std::optional<float> named_[3];
  float others_ = 0;
};

void append_header(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value).append("\r\n");
}

void append_header(std::string& head, std::string_view name, std::size_t value) {
  const fmt::format_int digits(value);
  append_header(head, name, {digits.data(), digits.size()});
}

void begin_head(std::string& head, unsigned status, bool keep_alive) {
  if (status == 200) {
    head = "HTTP/1.1 200 OK\r\n";
  } else {
    head = fmt::format("HTTP/1.1 {} {}\r\n", status,
                       view(http::obsolete_reason(http::int_to_status(status))));
  }
  head += keep_alive ? "Connection: keep-alive\r\n" : "Connection: close\r\n";
}

}  // namespace

/// Takes each part as Beast finds it, which spares building Beast's own message.
class RequestParser::Message final : public http::basic_parser<true> {
 public:
  Message(const Limits& limits, ByteBudget::Share& share, const BodyFilter& wants_body)
      : limits_(limits), share_(share), wants_body_(wants_body) {
    header_limit(
        std::min<std::size_t>(limits.max_header_size, std::numeric_limits<std::uint32_t>::max()));
    body_limit(limits.max_body_size);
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
      if (std::max(header_size_, stalled ? bytes.size() : 0) > limits_.max_header_size) {
        error = http::error::header_limit;
      }
      if (error && error != http::error::need_more) refuse(error);

      if (refusal) return Event::kRefusal;
      if (is_done()) {
        if (body_) request.body = body_->finish();
        return Event::kRequest;
      }
      if (stalled) break;
      if (in_header && expects_continue_) return Event::kContinue;
    }
    return Event::kNeedMore;
  }

  [[nodiscard]] ResponseForm response_form() const {
    return {.keep_alive = keep_alive(),
            .chunked = version_ >= 11,
            .head_only = head_only_,
            .coding = accepted_.best()};
  }

  HttpRequest request;
  std::optional<HttpResponse> refusal;

 private:
  void refuse(unsigned status, std::string_view message) {
    if (!refusal) refusal = error_response(status, message);
  }

  void refuse(const beast::error_code& error) {
    if (error == http::error::header_limit) {
      refuse(431, fmt::format("the request's headers exceed the limit of {} bytes. Send fewer, or "
                              "raise --max-header-size",
                              limits_.max_header_size));
    } else if (error == http::error::body_limit) {
      refuse(413, fmt::format("the request's body exceeds the limit of {} bytes{}. Send less at a "
                              "time, or raise --http-max-input-size",
                              limits_.max_body_size,
                              compressed_ ? ", which also holds after decompression" : ""));
    } else {
      refuse(400, "the request is not valid HTTP/1.1: " + error.message());
    }
  }

  void on_request_impl(http::verb verb, beast::string_view method, beast::string_view target,
                       int version, beast::error_code&) override {
    request.method = view(method);
    request.target = view(target);
    head_only_ = verb == http::verb::head;
    version_ = version;
  }

  void on_field_impl(http::field field, beast::string_view name, beast::string_view value,
                     beast::error_code&) override {
    if (is_header_done()) return;  // A trailer.
    switch (field) {
      case http::field::connection:
      case http::field::content_length:
        break;
      case http::field::expect:
        expects_continue_ = version_ >= 11 && beast::iequals(value, "100-continue");
        break;
      case http::field::accept_encoding:
        accepted_.add(value);
        break;
      case http::field::content_encoding:
        on_content_encoding(value);
        break;
      case http::field::transfer_encoding:
        if (!beast::iequals(value, "chunked")) refuse_encoding(name, value);
        break;
      default:
        if (beast::iequals(name, kJsonSizeHeader)) {
          on_json_size(value);
        } else {
          keep_header(name, value);
        }
    }
  }

  void on_content_encoding(beast::string_view value) {
    const std::optional<Coding> coding = coding_named(value);
    if (coding == Coding::kIdentity) return;
    if (!coding || compressed_) refuse_encoding("Content-Encoding", value);
    compressed_ = true;
  }

  void refuse_encoding(beast::string_view name, beast::string_view value) {
    refuse(501, fmt::format("'{}: {}' is not supported. Send the body as it is, or compress it "
                            "once, with 'Content-Encoding: gzip' or 'deflate'",
                            view(name), view(value)));
  }

  void on_json_size(beast::string_view value) {
    std::size_t size = 0;
    const auto [end, error] = std::from_chars(value.begin(), value.end(), size);
    if (error != std::errc() || end != value.end() || request.json_size.value_or(size) != size) {
      refuse(400,
             fmt::format("{} must be one number of bytes, got '{}'", kJsonSizeHeader, view(value)));
    }
    request.json_size = size;
  }

  void keep_header(beast::string_view name, beast::string_view value) {
    constexpr std::size_t kUsualCount = 8;
    request.headers.reserve(kUsualCount);
    for (char& c : request.headers.emplace_back(view(name), view(value)).first) {
      if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
    }
  }

  void on_body_init_impl(const boost::optional<std::uint64_t>& size, beast::error_code&) override {
    if (wants_body_ && !wants_body_(request)) return;
    body_.emplace(size && !compressed_ ? *size : limits_.max_body_size, compressed_, share_);
  }

  std::size_t on_body_impl(beast::string_view bytes, beast::error_code& error) override {
    if (body_ && !body_->append(view(bytes))) error = http::error::body_limit;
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

  const Limits& limits_;
  ByteBudget::Share& share_;
  const BodyFilter& wants_body_;
  std::optional<RequestBody> body_;
  AcceptedCodings accepted_;
  std::size_t header_size_ = 0;
  int version_ = 0;
  bool head_only_ = false;
  bool compressed_ = false;
  bool expects_continue_ = false;
};

struct RequestParser::State {
  const Limits limits;
  ByteBudget::Share& share;
  const BodyFilter wants_body;
  std::optional<Message> message;
};

RequestParser::RequestParser(const Limits& limits, ByteBudget::Share& share, BodyFilter wants_body)
    : state_(new State{.limits = limits, .share = share, .wants_body = std::move(wants_body)}) {}

RequestParser::~RequestParser() = default;

RequestParser::Event RequestParser::parse(std::string_view& bytes) {
  if (!started()) {
    // Some clients end a body with a line break that they do not count (RFC 9112, section 2.2).
    bytes.remove_prefix(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
    if (bytes.empty()) return Event::kNeedMore;
    state_->message.emplace(state_->limits, state_->share, state_->wants_body);
  }
  return state_->message->parse(bytes);
}

bool RequestParser::started() const { return state_->message.has_value(); }
ResponseForm RequestParser::response_form() const { return state_->message->response_form(); }

HttpRequest RequestParser::take_request() {
  HttpRequest request = std::move(state_->message->request);
  state_->message.reset();
  return request;
}

HttpResponse RequestParser::take_refusal() { return std::move(state_->message->refusal).value(); }
void RequestParser::abandon() { state_->message.reset(); }

HttpResponse compressed(HttpResponse response, Coding coding) {
  std::vector<std::string_view> parts = {response.text};
  for (const Tensor& tensor : response.binary) {
    parts.emplace_back(reinterpret_cast<const char*>(tensor.data()), tensor.byte_size());
  }
  if (!response.binary.empty()) {
    response.content_type = kBinaryType;
    response.headers.emplace_back(kJsonSizeHeader, std::to_string(response.text.size()));
  }
  response.headers.emplace_back("Content-Encoding", coding == Coding::kGzip ? "gzip" : "deflate");
  response.headers.emplace_back("Vary", "Accept-Encoding");
  response.text = compress(parts, coding);
  response.binary.clear();
  return response;
}

void write_head(std::string& head, const HttpResponse& response, bool keep_alive) {
  std::size_t size = response.text.size();
  for (const Tensor& tensor : response.binary) size += tensor.byte_size();

  begin_head(head, response.status, keep_alive);
  append_header(head, "Content-Length", size);
  if (!response.binary.empty()) {
    append_header(head, "Content-Type", kBinaryType);
    append_header(head, kJsonSizeHeader, response.text.size());
  } else if (size > 0 && !response.content_type.empty()) {
    append_header(head, "Content-Type", response.content_type);
  }
  for (const auto& [name, value] : response.headers) append_header(head, name, value);
  head += "\r\n";
}

void write_events_head(std::string& head, const ResponseForm& form) {
  begin_head(head, 200, form.keep_alive);
  append_header(head, "Content-Type", "text/event-stream; charset=utf-8");
  append_header(head, "Cache-Control", "no-cache");
  if (form.chunked) append_header(head, "Transfer-Encoding", "chunked");
  head += "\r\n";
}

}  // namespace ingot::server
