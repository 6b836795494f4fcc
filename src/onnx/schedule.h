#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/model.h"

namespace ingot::onnx {

/// The part of a graph that its outputs need. It points into the graph.
struct Schedule {
  /// Each after those it depends on, and otherwise in the file's order.
  std::vector<const NodeDef*> nodes;
  /// The names that those nodes, their subgraphs or the graph's outputs use.
  std::set<std::string_view> used;
  /// Those of them that an enclosing graph must define.
  std::set<std::string_view> captured;
};

using Schedules = std::map<const GraphDef*, Schedule>;

/// Adds the schedules of `graph` and of the subgraphs that it needs.
/// Throws for a cycle, or for a name that is defined twice.
const Schedule& add_schedule(const GraphDef& graph, Schedules& schedules);

/// For each name that a scheduled graph uses, the position of the last node that does. The graph's
/// outputs come after all of those.
std::map<std::string_view, std::size_t> last_uses(const GraphDef& graph,
                                                  const Schedules& schedules);

/// Such as "Conv 'stem'". A node without a name goes by its first output's.
std::string describe(const NodeDef& node);
std::vector<const GraphDef*> subgraphs_of(const Attributes& attributes);
inline std::vector<const GraphDef*> subgraphs_of(const NodeDef& node) {
  return subgraphs_of(node.attributes);
}

}  // namespace ingot::onnx
