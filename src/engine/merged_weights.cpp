#include "engine/merged_weights.h"

#include <algorithm>
#include <set>

#include "core/log.h"
#include "ingot/trainer.h"

namespace ingot {
namespace {

constexpr std::size_t kMostNamed = 5;

/// As a fresh bias or a normalisation's scale is.
bool is_uniform(const Tensor& tensor) {
  const auto bytes = tensor.elements<const std::byte>();
  const std::size_t width = size_of(tensor.dtype());
  return !bytes.empty() && std::equal(bytes.begin() + width, bytes.end(), bytes.begin());
}

struct Uses {
  int count = 0;
  /// The TorchScript exporter leaves an Identity in place of each tensor that it merges.
  bool has_alias = false;
};

}  // namespace

void warn_of_merged_weights(const onnx::GraphDef& graph, const Executable& executable) {
  std::map<std::string_view, Uses> weights;
  for (std::size_t i = 0; i < ingot_state_count(executable.handle()); ++i) {
    if (ingot_state_kind_of(executable.handle(), i) != INGOT_STATE_WEIGHT) continue;
    weights.try_emplace(ingot_state_spec(executable.handle(), i)->name);
  }
  for (const onnx::NodeDef& node : graph.nodes) {
    if (node.op_type == "Shape" || node.op_type == "Size") continue;
    // Once a node, as a weight times itself is no tie.
    for (const auto name : std::set<std::string_view>(node.inputs.begin(), node.inputs.end())) {
      if (!weights.contains(name)) continue;
      ++weights.at(name).count;
      weights.at(name).has_alias |= node.op_type == "Identity";
    }
  }

  std::vector<std::string> names;
  for (const auto& [name, value] : graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&value);
    if (tensor == nullptr || !weights.contains(name)) continue;
    const auto [count, has_alias] = weights.at(name);
    if (count > 1 && (has_alias || is_uniform(*tensor))) names.push_back(fmt::format("'{}'", name));
  }
  if (names.empty()) return;
  if (names.size() > kMostNamed) {
    names[kMostNamed] = fmt::format("and {} more", names.size() - kMostNamed);
    names.resize(kMostNamed + 1);
  }
  log::warning(
      "several nodes share each of these weights, which look like equal tensors that an exporter "
      "merged: {}. They will train as tied weights. Unless that is meant, export in training mode "
      "and without optimisation (PyTorch: model.train() and optimize=False).",
      fmt::join(names, ", "));
}

}  // namespace ingot
