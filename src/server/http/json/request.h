// The body of an inference request. These throw an Error for the client, and are thread-safe.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "server/http/json/response.h"
#include "server/http/json/text.h"
#include "server/protocol/request_builder.h"

namespace ingot::server {

struct DecodedRequest {
  BuiltRequest built;
  BinaryOutputs binary_outputs;
};

/// `binary` is what follows the JSON in the body. `binary_outputs` holds unless the request says.
DecodedRequest decode_request(const JsonText& json, std::span<const std::byte> binary,
                              RequestBuilder builder, bool binary_outputs = false);

/// The body is the model's only input: one row of it, if the model batches. Its size gives the
/// extent of the one axis that may be free besides. For BYTES it is the only element.
DecodedRequest decode_bare_tensor(std::span<const std::byte> body, RequestBuilder builder);

/// Reads only the request's place in a sequence.
std::optional<SequenceStep> peek_at_sequence(const JsonText& json);

/// The least shape for `count` elements of a request that gives none. The innermost free axis of
/// `pattern` takes them up, and its other free axes are 1.
Shape shape_to_hold(std::size_t count, std::span<const Extent> pattern);

}  // namespace ingot::server
