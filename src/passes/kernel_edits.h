// What the passes over a lowered graph share.
#pragma once

#include <functional>
#include <optional>

#include "graph/kernel.h"

namespace ingot::passes {

/// Gives `node` another kernel, and the inputs of that.
void set_kernel(graph::Node& node, graph::Kernel kernel);

/// Calls `edit` on every stage, in regions too. It must leave a stage the buffers that it reads.
void edit_stages(graph::Graph& graph, const std::function<void(graph::Stage&)>& edit);

/// The access through which `body` reads `buffer`, if there is just one, from its start, and data
/// does not move it. Otherwise null.
const graph::Access* only_read(const graph::Body& body, const graph::Value* buffer);

/// `outer` with `inner` in place of its loads of `buffer`. Nothing if its value is only one of the
/// earlier terms of `inner`, since a body's value must come last.
std::optional<graph::Body> substituted(const graph::Body& outer, const graph::Value* buffer,
                                       graph::Body inner);

}  // namespace ingot::passes
