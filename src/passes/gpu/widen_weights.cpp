// The weights stay as small as the model has them, and only one matmul's are wide at a time.
#include "graph/gpu_support.h"
#include "passes/gpu/product_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

void visit(Graph& graph) {
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& node = *graph.nodes[index];
    for (Graph& region : node.regions) visit(region);
    if (only_stage(&node) == nullptr || !as_library_product(*only_stage(&node))) continue;
    Stage stage = *only_stage(&node);
    auto* matmul = std::get_if<MatMulAnchor>(&stage.anchor);
    if (matmul == nullptr || !is_integer(matmul->b.buffer->dtype)) continue;
    matmul->b.buffer = insert_cast(graph, index++, matmul->b.buffer, anchor_dtype(stage));
    set_kernel(node, {{std::move(stage)}});
  }
}

}  // namespace

void widen_weights(Module& module) { visit(module.main); }

}  // namespace ingot::passes
