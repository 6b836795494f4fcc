#pragma once

#include "graph/graph.h"

namespace ingot::passes {

/// Replaces each Random node by a hash of `random`, which is as for INGOT_ROLE_RANDOM, of the node
/// and of the position. A run can then be resumed, and a number drawn again instead of being kept.
void hash_random_numbers(graph::Module& module, graph::Value* random);

}  // namespace ingot::passes
