// The body of a request to the generate routes: an object of inputs and parameters by name. These
// throw an Error for the client, and are thread-safe.
#pragma once

#include <optional>

#include "server/http/json/text.h"
#include "server/protocol/request_builder.h"

namespace ingot::server {

BuiltRequest decode_generate(const JsonText& json, RequestBuilder builder);

/// Reads only the request's place in a sequence.
std::optional<SequenceStep> peek_at_generate_sequence(const JsonText& json);

}  // namespace ingot::server
