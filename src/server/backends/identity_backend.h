#pragma once

#include <memory>

#include "server/backends/backend.h"

namespace ingot::server {

/// Triton's `identity` backend, for measuring a deployment and trying clients: OUTPUT<n> is
/// INPUT<n>, of any dtype. With the parameter `execute_delay_ms`, each execution keeps its worker
/// that long, as a real model would.
std::shared_ptr<Backend> load_identity_backend(const BackendSetup& setup);

}  // namespace ingot::server
