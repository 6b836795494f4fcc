// What the sequence batcher asks of a request, and what it adds to one.
#pragma once

#include <span>
#include <string>

#include "server/request.h"
#include "server/scheduling/sequence_batcher.h"

namespace ingot::server {

/// Such as "inference request for sequence 7 to model 'm'", as Triton's errors begin.
std::string describe_sequence_request(const Request& request);

/// Throws an Error for the client if the request can be part of no sequence under `policy`.
void check_sequence_request(const Request& request, const SequencePolicy& policy);

/// The request as its backend sees it: with the controls and `state` as inputs, and the next state
/// as outputs.
Request with_controls_and_state(Request request, const SequencePolicy& policy,
                                std::span<const Tensor> state);

/// Copies into `state` what `response`, to a request made as above, gives of it.
void update_state(const Request& request, const Response& response, const SequencePolicy& policy,
                  std::span<Tensor> state);

}  // namespace ingot::server
