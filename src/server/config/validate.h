#pragma once

#include "server/config/config.h"

namespace ingot::server {

/// Throws if the configuration contradicts itself. Schedulers are checked as they become policies.
/// A model that a program binds or adds has `own_shapes`, so unlike Triton's its dims may be empty.
void validate(const Config& config, bool own_shapes = false);

}  // namespace ingot::server
