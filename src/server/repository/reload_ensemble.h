#pragma once

#include <memory>

#include "server/repository/loader.h"

namespace ingot::server {

/// The version of an ensemble that `earlier` describes, on its steps as they are now. Reads no
/// file, and needs no scheduler in `earlier`. Throws if the steps no longer fit.
std::shared_ptr<const Model> reload_ensemble(const Model& earlier, const LoadContext& context);

}  // namespace ingot::server
