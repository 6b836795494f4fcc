#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/error.h"
#include "ingot/tensor.h"

namespace ingot::server {

/// What the routes need of an HTTP request.
struct HttpRequest {
  std::string method;
  std::string target;
  /// The header Inference-Header-Content-Length.
  std::optional<std::size_t> json_size;
  std::string body;
};

struct HttpResponse {
  unsigned status = 200;
  /// The body is the JSON, which may be empty, and then the bytes of each tensor.
  std::string json;
  std::vector<Tensor> binary;
  /// With status 405, the method that would work. A literal.
  std::string_view allow;
};

/// The protocol's {"error": message}.
HttpResponse error_response(unsigned status, std::string_view message);
/// The same, with Triton's status for the error's code.
HttpResponse error_response(const Error& error);

}  // namespace ingot::server
