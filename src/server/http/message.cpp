#include "server/http/message.h"

#include "server/http/json/documents.h"

namespace ingot::server {
namespace {

unsigned status_of(Code code) {
  switch (code) {
    case Code::kInvalidArgument:
    case Code::kCancelled:
      return 400;
    case Code::kNotFound:
      return 404;
    case Code::kUnsupported:
      return 501;
    case Code::kUnavailable:
      return 503;
    case Code::kInternal:
      break;
  }
  return 500;
}

}  // namespace

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (key == name) return value;
  }
  return {};
}

HttpResponse error_response(unsigned status, std::string_view message) {
  return {.status = status, .text = error_json(message)};
}

HttpResponse error_response(const Error& error) {
  return error_response(status_of(error.code()), error.what());
}

}  // namespace ingot::server
