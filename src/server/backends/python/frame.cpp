#include "server/backends/python/frame.h"

#include <bit>
#include <cstring>

#include "core/fail.h"
#include "core/overloaded.h"
#include "server/http/json/documents.h"
#include "server/http/json/element.h"
#include "server/http/json/integer.h"

namespace ingot::server {
namespace {

static_assert(std::endian::native == std::endian::little);

void pad(std::string& bytes, char filling) {
  constexpr std::size_t kAlignment = 16;
  bytes.append(-bytes.size() % kAlignment, filling);
}

}  // namespace

Frame::Frame(std::string_view type) {
  head_.reserve(512);
  head_.append(sizeof(FrameHeader), '\0') += '{';
  text("type", type);
}

Frame Frame::reply(std::uint64_t query) {
  Frame frame("reply");
  frame.number("query", query);
  return frame;
}

Frame& Frame::text(std::string_view key, std::string_view value) {
  begin(key);
  append_quoted(head_, value);
  return *this;
}

Frame& Frame::number(std::string_view key, std::uint64_t value) {
  begin(key);
  append_integer(head_, value);
  return *this;
}

Frame& Frame::value(std::string_view key, const Parameter& value) {
  begin(key);
  std::visit(Overloaded{[&](const std::string& text) { append_quoted(head_, text); },
                        [&](bool flag) { head_ += flag ? "true" : "false"; },
                        [&](double real) { append_real(head_, real); },
                        [&](auto integer) { append_integer(head_, integer); }},
             value);
  return *this;
}

Frame& Frame::json(std::string_view key, std::string_view json) {
  begin(key);
  head_ += json;
  return *this;
}

Frame& Frame::parameters(const Parameters& parameters) {
  if (parameters.empty()) return *this;
  begin_object("parameters");
  for (const auto& [key, parameter] : parameters) {
    // A client's key may be empty, or need escaping.
    text({}, key);
    head_ += ':';
    value({}, parameter);
  }
  return end_object();
}

Frame& Frame::error(const Error& error) {
  begin_object("error").text("code", name_of(error.code())).text("message", error.what());
  return end_object();
}

std::size_t Frame::add_payload(std::span<const std::byte> bytes) {
  pad(payload_, '\0');
  const std::size_t offset = payload_.size();
  if (offset + bytes.size() > FrameHeader::kMostPayloadBytes) {
    fail(Code::kUnsupported,
         "a batch's small tensors take more than {} bytes. Lower the model's max_batch_size",
         FrameHeader::kMostPayloadBytes);
  }
  payload_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return offset;
}

std::string Frame::bytes() && {
  end_object();
  pad(head_, ' ');
  const std::size_t json_size = head_.size() - sizeof(FrameHeader);
  if (!std::in_range<std::uint32_t>(json_size)) {
    fail(Code::kUnsupported, "a batch's ids and parameters take {} bytes", json_size);
  }
  const FrameHeader header{.json_size = static_cast<std::uint32_t>(json_size),
                           .payload_size = static_cast<std::uint32_t>(payload_.size())};
  std::memcpy(head_.data(), &header, sizeof(header));
  return std::move(head_ += payload_);
}

void Frame::begin(std::string_view key) {
  if (const char last = head_.back(); last != '{' && last != '[' && last != ':') head_ += ',';
  if (!key.empty()) head_.append(1, '"').append(key).append("\":");
}

Frame& Frame::end(char bracket) {
  head_ += bracket;
  return *this;
}

}  // namespace ingot::server
