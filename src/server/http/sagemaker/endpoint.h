// What SageMaker's own service adds between a client and a container, as AWS's SDKs expect it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace ingot::server::sagemaker {

/// Headers for an answer: the request's custom attributes, if it has any. Throws an Error for the
/// client unless they are safe to send back.
HttpHeaders echoed_headers(const HttpRequest& request);

/// Throws an Error for the client if a header asks for what an endpoint here does not have.
void check_endpoint_headers(const HttpRequest& request);

/// For a call that is refused before it reaches a model.
HttpResponse validation_error(std::string_view message);
/// An answer of /invocations, or a denial of access, as an endpoint passes it on.
HttpResponse as_endpoint_response(HttpResponse response);

}  // namespace ingot::server::sagemaker
