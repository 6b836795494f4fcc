// Reverse-mode gradients of a simplified model.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace ingot::passes {

/// Appends to the main graph the primitives that compute the gradient of `loss`, a float with one
/// element, by each of `weights`, and returns those gradients. One is null if the loss depends on
/// its weight only in steps, or not at all. Throws an Error that names the node if a path has no
/// gradient. Regions run again on the way back, so they must hold no Random without a seed.
///
/// The forward nodes stay as they are. They are visited last to first, and `before_rule` is told of
/// each before the nodes that stand for its rule are appended. Some of those may be dead.
std::vector<graph::Value*> differentiate(
    graph::Module& module, graph::Value* loss, std::span<graph::Value* const> weights,
    const std::function<void(const graph::Node&)>& before_rule);

/// For a weight whose gradient is null: the source of a node that makes steps of it on its way to
/// the loss, as rounding, a comparison or a tree does. Empty if the loss does not use the weight.
std::string gradient_obstacle(const graph::Module& module, const graph::Value* loss,
                              const graph::Value* weight);

}  // namespace ingot::passes
