// Reverse-mode gradients of a simplified model.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace ingot::passes {

/// Appends to the main graph the primitives that compute the gradient of `loss`, a float with one
/// element, by each of `weights`, and returns those gradients. One is null if no float of the loss
/// depends on its weight. Throws an Error that names the node if a path has no gradient.
///
/// The forward nodes stay as they are. They are visited last to first, and `before_rule` is told of
/// each before the nodes that stand for its rule are appended.
std::vector<graph::Value*> differentiate(
    graph::Module& module, graph::Value* loss, std::span<graph::Value* const> weights,
    const std::function<void(const graph::Node&)>& before_rule);

}  // namespace ingot::passes
