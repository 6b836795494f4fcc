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

void check_among(const Names& names, std::string_view place, std::string_view kind,
                 const std::string& name) {
  if (names.contains(name)) return;
  fail(Code::kInvalidArgument, "{}: the model's main graph has no {} '{}'. {}", place, kind, name,
       names.empty()
           ? "It has none"
           : fmt::format("The nearest names are '{}'", fmt::join(nearest(name, names), "', '")));
}

}  // namespace

void check_tensor(const GraphDef& graph, std::string_view place, const std::string& name) {
  check_among(tensors_of(graph), place, "tensor", name);
}

void check_name(const std::vector<std::string>& names, std::string_view place,
                std::string_view kind, const std::string& name) {
  check_among({names.begin(), names.end()}, place, kind, name);
}

void set_anchors(GraphDef& graph, const std::vector<std::string>& anchors) {
  const Names names = tensors_of(graph);
  Names seen;
  for (const std::string& anchor : anchors) {
    check_among(names, "anchors", "tensor", anchor);
    if (!seen.insert(anchor).second) {
      fail(Code::kInvalidArgument, "anchors: '{}' is given twice", anchor);
    }
  }
  graph.outputs = anchors;
}

}  // namespace ingot::onnx
