#include "onnx/flow/region.h"

#include <utility>

namespace ingot::onnx {

void Region::move_into(graph::Builder& destination) {
  for (const auto& node : std::exchange(graph_.nodes, {})) {
    graph::Node& moved = destination.append({}, {});
    const std::vector<std::string> sources = std::exchange(moved, std::move(*node)).sources;
    for (const auto& output : moved.outputs) output->producer = &moved;
    const auto name = [&](graph::Node& each) {
      if (each.sources.empty()) each.sources = sources;
    };
    name(moved);
    for (const graph::Graph& inner : moved.regions) for_each_node(inner, name);
  }
}

}  // namespace ingot::onnx
