#pragma once

#include <string_view>
#include <unordered_map>

#include "graph/builder.h"
#include "onnx/node.h"
#include "onnx/plan.h"

namespace ingot::onnx {

/// Values by their names in the model.
using Bindings = std::unordered_map<std::string_view, Datum>;

/// Expands the model's graph into primitives, and returns its outputs.
/// `inputs` has each of its inputs that is not left to an initializer.
Data expand_graph(const GraphDef& graph, const Plan& plan, Bindings inputs,
                  graph::Builder& builder);

}  // namespace ingot::onnx
