#pragma once

#include "server/http/message.h"
#include "server/protocol/listen_options.h"
#include "server/protocol/service.h"

namespace ingot::server {

/// The Open Inference Protocol with Triton's extensions, and SageMaker's routes. `service` must
/// outlive the result.
HttpHandler protocol_routes(Service& service, const ListenOptions& options);
/// The same with only SageMaker's.
HttpHandler sagemaker_routes(Service& service, const ListenOptions& options);

/// Keeps a body only if one of those routes might read it. So a client without the token cannot use
/// up the bytes that others' requests need.
BodyFilter protocol_bodies(const ListenOptions& options);

/// GET /metrics, which needs no token. `service` must outlive the result.
HttpHandler metrics_routes(Service& service);

}  // namespace ingot::server
