// A library writes dense sums of its operands' dtype. Any epilogue that works in place on those can
// stay; one that moves them, changes their dtype or needs the CPU becomes a kernel of its own.
#include "graph/gpu_support.h"
#include "passes/gpu/product_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

void visit(Graph& graph) {
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    for (Graph& region : graph.nodes[index]->regions) visit(region);
    const Stage* stage = only_stage(graph.nodes[index].get());
    if (stage == nullptr || !as_library_product(*stage)) continue;
    if (!library_product_of(*stage) || gpu_obstacle(*stage)) split_off_anchor(graph, index++);
  }
}

}  // namespace

void fit_libraries(Module& module) { visit(module.main); }

}  // namespace ingot::passes
