#pragma once

#include <memory>

#include "server/protocol/front_end.h"
#include "server/protocol/listen_options.h"
#include "server/protocol/service.h"

namespace ingot::server {

/// Sends gRPC's and protobuf's messages to our log. Their handlers are the whole process's, so this
/// is not for a program that may use those libraries itself.
void adopt_library_logs();

/// inference.GRPCInferenceService and grpc.health.v1.Health. `service` must outlive the result.
std::unique_ptr<FrontEnd> make_grpc_server(const ListenOptions& options, Service& service,
                                           int threads);

}  // namespace ingot::server
