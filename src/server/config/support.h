#pragma once

#include "server/config/config.h"

namespace ingot::server {

/// Throws for a field that would change results and that Ingot lacks. Warns once of each other
/// field that is set and has no effect, apart from those that only the model or backend can judge.
void check_support(const Config& config);
/// The same for the fields that only a hosted backend acts on.
void check_unhosted_support(const Config& config);

}  // namespace ingot::server
