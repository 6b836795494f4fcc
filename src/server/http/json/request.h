#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// The decoder reads ahead by this much. A body with as much spare capacity is not copied.
constexpr std::size_t kBodyPadding = 64;

struct DecodedRequest {
  Request request;
  /// For each of request.outputs, whether it is wanted as binary data.
  std::vector<bool> binary_outputs;
};

/// Decodes the body of an inference request: JSON, then any binary tensors. `json_size` is the
/// header Inference-Header-Content-Length; without it all is JSON, and 0 means one bare tensor.
/// Throws an Error for the client. Thread-safe.
DecodedRequest decode_request(std::string body, std::optional<std::size_t> json_size,
                              std::shared_ptr<const Model> model, CancellationToken cancellation);

}  // namespace ingot::server
