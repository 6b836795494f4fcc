// Gathers whose indices only count positions, as in `mask[arange(batch)[:, None], arange(length)]`.
#pragma once

#include "graph/builder.h"

namespace ingot::passes {

/// A view with the same elements as the Gather `node`, or null. A view needs no check of each
/// index, and shows that the rows of a batch stay apart.
graph::Value* gather_as_view(graph::Builder& builder, const graph::Node& node);

}  // namespace ingot::passes
