// What a slope is taken to be where there is none. The choices are PyTorch's. They differ between
// operators that expand into the same primitive, so they go by the node's source.
#pragma once

#include <cstdint>

#include "graph/graph.h"

namespace ingot::passes::gradients {

/// Who gets the gradient of a minimum or maximum of equals.
enum class Tie : std::uint8_t { kShared, kFirst, kLast };

Tie tie_of(const graph::Node& node);

/// Whether the node is constant between its jumps, though it may take and give floats.
bool is_stepwise(const graph::Node& node);

/// False for null.
bool is_bit_cast(const graph::Node* node);

/// Whether a select on `x < 0` is an activation whose slope at 0 is that of its negative side.
bool leans_negative(const graph::Node& node);

/// Whether a root ends a norm, whose slope at 0 is 0 and not infinite.
bool ends_norm(const graph::Node& node);

}  // namespace ingot::passes::gradients
