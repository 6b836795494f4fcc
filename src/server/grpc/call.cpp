#include "server/grpc/call.h"

#include <google/protobuf/message_lite.h>

#include "core/fail.h"
#include "core/utf8.h"

namespace ingot::server::rpc {
namespace {

StatusCode code_of(Code code) {
  switch (code) {
    case Code::kInvalidArgument:
      return StatusCode::kInvalidArgument;
    case Code::kNotFound:
      return StatusCode::kNotFound;
    case Code::kUnsupported:
      return StatusCode::kUnimplemented;
    case Code::kUnavailable:
      return StatusCode::kUnavailable;
    case Code::kCancelled:
      return StatusCode::kCancelled;
    case Code::kInternal:
      break;
  }
  return StatusCode::kInternal;
}

/// Clients drop metadata of more than 8 KiB, in which a byte of this text may take three.
std::string shortened(std::string_view text) {
  constexpr std::size_t kKeptAtEachEnd = 1000;
  constexpr std::string_view kGap = " [...] ";
  if (text.size() <= 2 * kKeptAtEachEnd + kGap.size()) return std::string(text);
  return fmt::format("{}{}{}", text.substr(0, kKeptAtEachEnd), kGap,
                     text.substr(text.size() - kKeptAtEachEnd));
}

}  // namespace

Status status_of(const Error& error) {
  // The first repair may lengthen the text, and the cut may split a character.
  return {code_of(error.code()), as_utf8(shortened(as_utf8(error.what())))};
}

Status current_status() {
  try {
    throw;
  } catch (const Status& status) {
    return status;
  } catch (...) {
    return status_of(current_error());
  }
}

Error stopping_error() {
  return {Code::kUnavailable, "the server is stopping, and takes no more requests"};
}

std::size_t Outgoing::size() const {
  std::size_t total = bytes.size();
  for (const Insert& insert : inserts) total += insert.tensor.byte_size();
  return total;
}

Outgoing serialise(const google::protobuf::MessageLite& message) {
  return {.bytes = message.SerializeAsString()};
}

void Handler::on_half_close() {
  fail(Code::kInvalidArgument, "the call has no request: send one message");
}

}  // namespace ingot::server::rpc
