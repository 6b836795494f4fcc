// Changes to a product's kernel that the passes for a GPU share.
#pragma once

#include <array>

#include "passes/kernel_edits.h"

namespace ingot::passes {

/// `body` followed by a cast, unless it has that dtype already.
graph::Body cast_to(graph::Body body, DType dtype);

/// Inserts, before the node at `index`, one that copies `value` into another dtype.
graph::Value* insert_cast(graph::Graph& graph, std::size_t index, graph::Value* value, DType dtype);

/// Leaves the node at `index` only the epilogue of its one stage, and inserts one before it that
/// stores the anchor's values densely.
graph::Node& split_off_anchor(graph::Graph& graph, std::size_t index);

/// The left and the right operand of a matmul or a convolution.
std::array<graph::Operand*, 2> factors_of(graph::Stage& stage);

}  // namespace ingot::passes
