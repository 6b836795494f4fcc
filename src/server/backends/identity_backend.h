#pragma once

#include <memory>

#include "server/backends/backend.h"

namespace ingot::server {

/// Triton's `identity` backend, for measuring a deployment and trying clients: OUTPUT<n> is
/// INPUT<n>, of any dtype.
std::shared_ptr<Backend> load_identity_backend(const BackendSetup& setup);

}  // namespace ingot::server
