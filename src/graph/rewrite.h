// What passes have in common.
#pragma once

#include <functional>
#include <unordered_map>

#include "graph/builder.h"

namespace ingot::graph {

/// Offers each node with one output to `rule`, in order and in regions too. The rule returns null,
/// or a value of the same type to use in place of the output; what it builds goes after the node.
void rewrite(Module& module, const std::function<Value*(Builder&, const Node&)>& rule);

/// How often each value is an operand or a result.
std::unordered_map<const Value*, int> count_uses(const Graph& graph);

/// Adds the names that `sources` lacks.
void merge_sources(std::vector<std::string>& sources, const std::vector<std::string>& more);

}  // namespace ingot::graph
