#pragma once

#include <optional>
#include <string>

#include "graph/graph.h"

namespace ingot::passes {

/// Tries to prove that row `i` of every output depends only on row `i` of the inputs, and neither
/// on `i` nor on the number of rows. Returns what stands in the way, or nothing if it is proved.
/// Takes a simplified model.
std::optional<std::string> find_batching_obstacle(const graph::Module& module);

}  // namespace ingot::passes
