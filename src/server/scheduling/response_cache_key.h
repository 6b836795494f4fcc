#pragma once

#include <array>
#include <cstdint>

#include "server/request.h"

namespace ingot::server {

using RequestDigest = std::array<std::uint64_t, 2>;

/// Of all that a model's answer depends on: the inputs, the parameters and the wanted outputs.
/// It is keyed with a secret of the process's, so a client cannot work out a collision.
RequestDigest digest_of(const Request& request);

}  // namespace ingot::server
