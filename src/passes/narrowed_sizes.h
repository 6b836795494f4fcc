#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace ingot::passes {

/// Arithmetic on int32 sizes is folded as if it could not wrap, so that shapes stay symbolic. These
/// are the results that depend on the inputs' sizes, each with the node that computes it.
using NarrowedSizes = std::map<graph::Dim, std::string, graph::Dim::Less>;

/// Takes a model as it was imported, before the nodes that folding used up are removed.
NarrowedSizes find_narrowed_sizes(const graph::Module& module);

/// Fails a call in which one of them would wrap. It comes after the analysis of rows, to which a
/// limit on the batch would be an obstacle.
void require_no_wrapping(graph::Module& module, const NarrowedSizes& sizes);

}  // namespace ingot::passes
