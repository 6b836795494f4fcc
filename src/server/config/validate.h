#pragma once

#include "server/config/config.h"

namespace ingot::server {

/// Throws if the configuration contradicts itself. Schedulers are checked as they become policies.
void validate(const Config& config);

}  // namespace ingot::server
