#include "onnx/anchors.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/edit_distance.h"
#include "core/fail.h"

namespace ingot::onnx {
namespace {

using Names = std::set<std::string_view>;

constexpr std::size_t kSuggestions = 3;

Names tensors_of(const GraphDef& graph) {
  Names names;
  for (const InputDef& input : graph.inputs) names.insert(input.name);
  for (const Initializer& initializer : graph.initializers) names.insert(initializer.name);
  for (const NodeDef& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  names.erase("");
  return names;
}

/// Exporters name a tensor after its node, so names that contain the wanted one come first.
std::vector<std::string_view> nearest(std::string_view wanted, const Names& names) {
  std::set<std::tuple<bool, std::size_t, std::string_view>> ranked;
  for (const std::string_view name : names) {
    ranked.emplace(name.find(wanted) == std::string_view::npos, edit_distance(wanted, name), name);
  }
  std::vector<std::string_view> best;
  for (const auto& entry : ranked) {
    if (best.size() < kSuggestions) best.push_back(std::get<std::string_view>(entry));
  }
  return best;
}

}  // namespace

void set_anchors(GraphDef& graph, const std::vector<std::string>& anchors) {
  const Names names = tensors_of(graph);
  Names seen;
  for (const std::string& anchor : anchors) {
    if (!names.contains(anchor)) {
      fail(Code::kInvalidArgument, "anchors: the model's main graph has no tensor '{}'. {}", anchor,
           names.empty() ? "It is empty"
                         : fmt::format("The nearest names are '{}'",
                                       fmt::join(nearest(anchor, names), "', '")));
    }
    if (!seen.insert(anchor).second) {
      fail(Code::kInvalidArgument, "anchors: '{}' is given twice", anchor);
    }
  }
  graph.outputs = anchors;
}

}  // namespace ingot::onnx
