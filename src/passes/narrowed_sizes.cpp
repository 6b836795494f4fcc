#include "passes/narrowed_sizes.h"

#include <cstdint>

#include "graph/builder.h"
#include "graph/memory_plan.h"

namespace ingot::passes {

using namespace graph;

NarrowedSizes find_narrowed_sizes(const Module& module) {
  const std::set<std::string> known_early = input_symbols(module);
  NarrowedSizes sizes;
  for_each_node(module.main, [&](const Node& node) {
    const auto* op = node.as<DimValues>();
    if (op == nullptr || node.output()->dtype != DType::kInt32) return;
    for (const Dim& size : op->values) {
      if (only_mentions(size, known_early)) sizes.emplace(size, node.source());
    }
  });
  return sizes;
}

void require_no_wrapping(Module& module, const NarrowedSizes& sizes) {
  Builder builder(module.symbols, module.main);
  for (const auto& [size, source] : sizes) {
    builder.set_sources({source});
    for (const Condition& condition : {at_most(size, INT32_MAX), at_most(INT32_MIN, size)}) {
      builder.require({condition}, "the size %d does not fit in int32", {size});
    }
  }
}

}  // namespace ingot::passes
