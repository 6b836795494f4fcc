#pragma once

#include <functional>

#include "graph/graph.h"

namespace ingot::graph {

/// Appends to `graph` a copy of an unlowered node, with its regions and the same symbols. `outer`
/// gives what stands for each value that the node uses and does not define; it may append nodes.
Node& append_clone(Graph& graph, const Node& node, const std::function<Value*(Value*)>& outer);

/// The node's operands, and the values from outside that its regions use, each once.
std::vector<Value*> uses_of(const Node& node);

}  // namespace ingot::graph
