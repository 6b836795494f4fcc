#pragma once

#include "graph/graph.h"

namespace ingot::graph {

/// Throws an internal error unless every value and symbol is defined before its use, and the
/// operands of each node have the types that its op calls for.
void verify(const Module& module);

}  // namespace ingot::graph
