// grpc.health.v1. A service is SERVING while the server is ready.
#pragma once

#include <memory>
#include <string_view>

#include "health.pb.h"
#include "server/grpc/methods.h"

namespace ingot::server::rpc {

inline constexpr std::string_view kInferenceService = "inference.GRPCInferenceService";
inline constexpr std::string_view kHealthService = "grpc.health.v1.Health";

grpc::health::v1::HealthCheckResponse check_health(
    Service& service, const grpc::health::v1::HealthCheckRequest& request);

std::unique_ptr<Handler> handle_watch(const Site& site, Call& call);

}  // namespace ingot::server::rpc
