// The body of an answer from a model. What JSON cannot hold exactly is an Error for the client.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/message.h"
#include "server/protocol/reply.h"
#include "server/request.h"

namespace ingot::server {

/// The outputs that a client wants as binary data.
struct BinaryOutputs {
  bool by_default = false;
  /// By position in Request::outputs. Empty if the request names none.
  std::vector<std::optional<bool>> chosen;

  [[nodiscard]] bool includes(std::size_t position) const {
    return position < chosen.size() ? chosen[position].value_or(by_default) : by_default;
  }
};

/// For the infer route: the JSON, then the binary tensors.
HttpResponse encode_response(const Request& request, const Parameters& parameters,
                             std::span<const ReplyOutput> outputs, const BinaryOutputs& binary);

/// For the generate routes: one line, an object with a field for each output and parameter.
std::string encode_generated(const Request& request, const Parameters& parameters,
                             std::span<const ReplyOutput> outputs);

/// Throws unless JSON can hold an output of this type.
void require_json_form(std::string_view output, DType dtype);

}  // namespace ingot::server
