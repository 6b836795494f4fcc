#include "compiler/report.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "graph/kernel.h"
#include "graph/print.h"

namespace ingot::compiler {
namespace {

using namespace graph;
using Json = nlohmann::ordered_json;

Json describe_kernel(const Node& node, std::size_t index) {
  const std::vector<Stage>& stages = node.as<Fused>()->kernel->stages;
  Dim operations = 0;
  for (const Stage& stage : stages) operations = operations + operations_of(stage);
  Dim bytes = byte_size(*node.output());
  for (const Value* input : node.inputs) bytes = bytes + byte_size(*input);
  return {{"index", index},
          {"kind", kind_of(stages.back())},
          {"sources", node.sources},
          {"output", to_string(*node.output())},
          {"operations", operations.str()},
          {"bytes", bytes.str()}};
}

Json describe_variant(const Module& module, const MemoryPlan& plan,
                      const codegen::Variant& variant) {
  Json slots = Json::array();
  Dim arena = 0;
  for (const Dims& sizes : plan.slots) {
    const Dim bytes = std::accumulate(sizes.begin() + 1, sizes.end(), sizes.front(), graph::max);
    slots.push_back({{"bytes", bytes.str()}, {"kernels", Json::array()}});
    arena = arena + bytes;
  }
  Json kernels = Json::array();
  Json allocated = Json::array();
  for_each_node(module.main, [&](const Node& node) {
    if (node.as<Fused>() == nullptr) return;
    const MemoryPlan::Place& place = plan.places.at(node.output());
    if (place.kind == MemoryPlan::Place::Kind::kSlot)
      slots[place.index]["kernels"].push_back(kernels.size());
    if (place.kind == MemoryPlan::Place::Kind::kAllocated) allocated.push_back(kernels.size());
    kernels.push_back(describe_kernel(node, kernels.size()));
  });
  return {{"target", variant.target->name},
          {"code_bytes", variant.image.bytes.size()},
          {"weight_bytes", variant.weights.size()},
          {"kernels", kernels},
          {"memory",
           {{"arena_bytes", arena.str()}, {"slots", slots}, {"allocated_at_run_time", allocated}}}};
}

}  // namespace

std::string make_report(const Module& module, const MemoryPlan& plan,
                        std::span<const codegen::Variant> variants) {
  Json report = describe_variant(module, plan, variants.front());
  report["other_variants"] = Json::array();
  for (const codegen::Variant& variant : variants.subspan(1)) {
    report["other_variants"].push_back(describe_variant(module, plan, variant));
  }
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ingot::compiler
