// JSON that holds tensors as nested arrays, without datatypes or shapes. These throw an Error for
// the client.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "server/http/json/text.h"
#include "server/protocol/request_builder.h"

namespace ingot::server::sagemaker {

/// How a request lays out its tensors, and so how its answer does.
enum class Layout : std::uint8_t {
  /// An array. Several outputs are an object by name.
  kBare,
  /// An object by name.
  kNamed,
  /// {"inputs": ...} and {"outputs": ...}, around either of those.
  kColumns,
  /// {"instances": [...]} and {"predictions": [...]}, with either of those for each row.
  kRows,
};

/// Whether it is a request for the infer route instead.
bool is_protocol_request(const JsonText& json);
/// Reads only the request's place in a sequence.
std::optional<SequenceStep> peek_at_json_sequence(const JsonText& json);

Layout read_plain_json(const JsonText& json, RequestBuilder& builder);
std::string write_plain_json(std::span<const ReplyOutput> outputs, Layout layout);

}  // namespace ingot::server::sagemaker
