// What the routes that run a model share.
#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "server/http/handlers/handlers.h"
#include "server/protocol/request_builder.h"

namespace ingot::server::handlers {

inline RequestBuilder begin_request(const Call& call, std::shared_ptr<const Model> model) {
  RequestBuilder builder(call.service, std::move(model), call.client->cancellation());
  if (call.forwarded_headers.passes_any()) {
    for (const auto& [name, value] : call.request.headers) {
      if (call.forwarded_headers.passes(name)) builder.forward_header(name, value);
    }
  }
  return builder;
}

inline void mark(const Request& request, std::string_view event) {
  if (request.trace) request.trace->mark(event, Clock::now());
}

/// Hands the request to its model. In a trace, receiving includes decoding, and sending lasts from
/// encoding the final response until the transport has taken it.
template <typename Sink>
void submit(const Call& call, Request request, Sink sink) {
  if (request.trace) request.trace->mark("HTTP_RECV_START", call.request.first_byte);
  mark(request, "HTTP_RECV_END");
  infer(std::move(request),
        [sink = std::move(sink)](const Request& answered, Response response) mutable {
          if (response.final) mark(answered, "HTTP_SEND_START");
          sink(answered, response);
          if (response.final) mark(answered, "HTTP_SEND_END");
        });
}

/// What `encode` makes of the outputs as the client asked for them, or else the error.
template <typename Encode>
HttpResponse to_http(const Request& request, const ReplyPlan& plan, Response& response,
                     Encode encode) {
  if (response.error) return error_response(*response.error);
  try {
    HttpResponse answer = encode(plan.apply(request, std::move(response.outputs)));
    answer.compressible = true;
    return answer;
  } catch (...) {
    return error_response(current_error());
  }
}

}  // namespace ingot::server::handlers
