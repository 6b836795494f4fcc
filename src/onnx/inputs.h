#pragma once

#include "graph/builder.h"
#include "ingot/compile_options.h"
#include "onnx/expander.h"

namespace ingot::onnx {

/// Makes the graph's inputs parameters of `module`, or constants, as `options` say.
/// `builder` builds the module's main graph.
Bindings bind_inputs(const GraphDef& graph, const CompileOptions& options, graph::Module& module,
                     graph::Builder& builder);

}  // namespace ingot::onnx
