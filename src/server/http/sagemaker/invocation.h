// The body of a call to /invocations and of its answer, in any of their formats. These throw an
// Error or a MediaError for the client, and are thread-safe.
#pragma once

#include <optional>
#include <span>

#include "server/http/json/response.h"
#include "server/http/sagemaker/media_types.h"
#include "server/http/sagemaker/plain_json.h"

namespace ingot::server::sagemaker {

/// How a request is to be answered.
struct ReplyForm {
  Format format = Format::kJson;
  /// Of Format::kJson. Nothing stands for the infer route's.
  std::optional<Layout> layout;
  /// Of Format::kTritonBinary, which is plain Format::kJson if this includes none.
  BinaryOutputs binary_outputs;
};

struct Invocation {
  BuiltRequest built;
  ReplyForm reply;
};

/// `json` is the first `type.json_size` bytes of the request's body.
Invocation decode_invocation(const HttpRequest& request, BodyType type, const JsonText& json,
                             RequestBuilder builder);

HttpResponse encode_invocation(const Request& request, const Parameters& parameters,
                               std::span<const ReplyOutput> outputs, const ReplyForm& form);

}  // namespace ingot::server::sagemaker
