#pragma once

#include "graph/graph.h"

namespace ingot::passes {

/// Finds softmax and its logarithm where a model spelt them out. As a composite they take fewer
/// passes over memory, and the logarithm keeps its small values.
void raise_softmax(graph::Module& module);

}  // namespace ingot::passes
