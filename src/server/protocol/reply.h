#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// An output as the client asked for it, ready to be encoded.
struct ReplyOutput {
  /// Its position in Request::outputs.
  std::size_t position = 0;
  /// Lives as long as the request's model.
  std::string_view name;
  /// If `in_shared_memory`, only its dtype and shape are sent.
  Tensor tensor;
  bool in_shared_memory = false;
  Parameters parameters;
};

/// What a client asked to have done with each output: classification, or a copy to shared memory.
class ReplyPlan {
 public:
  /// Carries that out for a response's outputs, and skips their gaps. Throws an Error for the
  /// client. Thread-safe.
  [[nodiscard]] std::vector<ReplyOutput> apply(const Request& request, Tensors outputs) const;
};

/// A tensor's elements as the protocol packs them, as a vector of uint8. It shares the tensor's
/// memory, except for BYTES.
Tensor packed(const Tensor& tensor);

}  // namespace ingot::server
