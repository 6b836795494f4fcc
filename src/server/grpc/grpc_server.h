#pragma once

#include <memory>

#include "server/protocol/front_end.h"
#include "server/protocol/listen_options.h"
#include "server/protocol/service.h"

namespace ingot::server {

/// inference.GRPCInferenceService and grpc.health.v1.Health. `service` must outlive the result.
std::unique_ptr<FrontEnd> make_grpc_server(const ListenOptions& options, Service& service,
                                           int threads);

}  // namespace ingot::server
