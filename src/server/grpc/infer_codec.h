// Between the messages of inference and the protocol's requests and responses.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "grpc_service.pb.h"
#include "server/grpc/call.h"
#include "server/protocol/request_builder.h"

namespace ingot::server::rpc {

/// All the request's parameters, the reserved ones included.
Parameters decode_parameters(const inference::ModelInferRequest& request);

/// Passes on the request's inputs and the outputs that it asks for. Throws an Error for the client.
void decode_tensors(const inference::ModelInferRequest& request, RequestBuilder& builder);

/// The memory that its typed integers and strings take, which may be many times their encoding.
std::size_t size_of_contents(const inference::ModelInferRequest& request);

/// What goes into a ModelInferResponse.
struct Reply {
  std::string_view model_name;
  std::string_view model_version;
  std::string_view id;
  const Parameters& parameters;
  std::span<const ReplyOutput> outputs;
};

/// These throw if the message would be too large for protobuf.
Outgoing encode_reply(const Reply& reply);
/// As a ModelStreamInferResponse.
Outgoing encode_stream_reply(const Reply& reply, bool final, std::string_view error_message);

}  // namespace ingot::server::rpc
