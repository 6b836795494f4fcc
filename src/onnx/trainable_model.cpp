#include "onnx/trainable_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/anchors.h"
#include "onnx/import.h"
#include "onnx/reader.h"
#include "onnx/schedule.h"

namespace ingot::onnx {
namespace {

constexpr std::size_t kMeanInput = 3;
constexpr std::size_t kVarianceInput = 4;
constexpr std::string_view kCureForMerging =
    "An exporter that merges equal tensors does that: export in training mode and without "
    "optimisation (PyTorch: model.train() and optimize=False)";

/// For each operator, the first of the inputs that are settings and not weights.
constexpr auto kSettings = std::to_array<std::pair<std::string_view, std::size_t>>({
    {"BatchNormalization", kMeanInput},
    {"Clip", 1},
    {"DequantizeLinear", 1},
    {"Dropout", 1},
    {"NegativeLogLikelihoodLoss", 2},
    {"OneHot", 1},
    {"Pad", 1},
    {"Pow", 1},
    {"QuantizeLinear", 1},
    {"Resize", 1},
    {"RotaryEmbedding", 1},
    {"SoftmaxCrossEntropyLoss", 2},
    {"Upsample", 1},
});

bool is(const NodeDef& node, std::string_view type) {
  return node.domain.empty() && node.op_type == type;
}

bool contains(const TrainableModel::Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

const Tensor* stored_floats(const Initializer& initializer) {
  const auto* tensor = std::get_if<Tensor>(&initializer.value);
  return tensor != nullptr && is_float(tensor->dtype()) ? tensor : nullptr;
}

bool is_wide(const Tensor* tensor) { return tensor != nullptr && size_of(tensor->dtype()) >= 4; }

/// As attention's is. Weight decay would turn its infinities into NaN.
bool is_mask(const Tensor& tensor) {
  const std::size_t count = tensor.byte_size() / size_of(tensor.dtype());
  for (std::size_t i = 0; i < count; ++i) {
    if (std::isinf(graph::load(tensor, i).to_double())) return true;
  }
  return false;
}

/// Before opset 14, asking for the statistics is what selects training.
bool is_in_training_mode(const NodeDef& node) {
  const auto mode = node.attributes.find("training_mode");
  if (mode == node.attributes.end()) return node.outputs.size() > 1;
  const auto* flag = std::get_if<std::int64_t>(&mode->second);
  return flag != nullptr && *flag != 0;
}

/// Sees through the nodes that only rename or convert a tensor. It points into the nodes.
class Originals {
 public:
  /// Each node comes after those that it depends on.
  explicit Originals(const std::vector<const NodeDef*>& nodes) {
    for (const NodeDef* node : nodes) {
      const bool copies = is(*node, "Identity") || is(*node, "Cast") || is(*node, "CastLike");
      if (copies && !node->inputs.empty()) originals_[node->outputs[0]] = of(node->inputs[0]);
    }
  }

  [[nodiscard]] std::string_view of(std::string_view name) const {
    return originals_.contains(name) ? originals_.at(name) : name;
  }

 private:
  std::map<std::string_view, std::string_view> originals_;
};

/// A scale or bias that is a setting too would be frozen without a word.
void check_unmerged(const NodeDef& node, const Originals& originals,
                    const std::set<std::string_view>& settings) {
  if (!is(node, "BatchNormalization") || node.inputs.size() <= kVarianceInput) return;
  for (const auto name : {originals.of(node.inputs[1]), originals.of(node.inputs[2])}) {
    if (!settings.contains(name)) continue;
    fail(Code::kUnsupported,
         "{}: '{}' cannot be trained, as it is also a statistic or an operator's setting. {}, or "
         "name the other weights in `trainable`",
         describe(node), name, kCureForMerging);
  }
}

void set_dropout(GraphDef& graph, bool training, bool nested) {
  for (NodeDef& node : graph.nodes) {
    if (is(node, "Dropout")) node.attributes[kDropoutTrains] = std::int64_t{training ? 1 : 0};
    if (nested && is(node, "BatchNormalization") && is_in_training_mode(node)) {
      fail(Code::kUnsupported,
           "{}: its statistics cannot be updated inside a function or a subgraph. Inline it",
           describe(node));
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute);
      if (subgraph == nullptr) continue;
      const auto copy = std::make_shared<GraphDef>(**subgraph);
      set_dropout(*copy, training, /*nested=*/true);
      *subgraph = copy;
    }
  }
}

ModelDef with_dropout(ModelDef model, bool training) {
  set_dropout(model.graph, training, /*nested=*/false);
  for (FunctionDef& function : model.functions) {
    set_dropout(function.body, training, /*nested=*/true);
  }
  return model;
}

}  // namespace

TrainableModel::TrainableModel(const std::filesystem::path& model,
                               const std::filesystem::path& origin, const CompileOptions& options,
                               Names anchors, std::string loss)
    : model_(read_model(model, origin)),
      options_(&options),
      anchors_(std::move(anchors)),
      loss_(std::move(loss)) {
  check_tensor(model_.graph, "loss", loss_);
  set_anchors(model_.graph, anchors_);
  model_.graph.outputs.push_back(loss_);
}

TrainableModel::Names TrainableModel::usual_weights() const {
  GraphDef graph = model_.graph;
  graph.outputs = {loss_};
  Schedules schedules;
  const Schedule& schedule = add_schedule(graph, schedules);
  const Originals originals(schedule.nodes);
  std::set<std::string_view> settings;
  for (const NodeDef* node : schedule.nodes) {
    for (const auto& [type, first] : kSettings) {
      if (!is(*node, type)) continue;
      for (std::size_t i = first; i < node->inputs.size(); ++i) {
        settings.insert(originals.of(node->inputs[i]));
      }
    }
  }
  for (const NodeDef* node : schedule.nodes) check_unmerged(*node, originals, settings);
  Names names;
  for (const Initializer& each : graph.initializers) {
    const Tensor* tensor = stored_floats(each);
    if (tensor != nullptr && !tensor->shape().empty() && schedule.used.contains(each.name) &&
        !settings.contains(each.name) && !options_->shapes.contains(each.name) &&
        !options_->constants.contains(each.name) && !is_mask(*tensor)) {
      names.push_back(each.name);
    }
  }
  return names;
}

TrainableModel::Names TrainableModel::checked_weights(const Names& names) const {
  Names initializers;
  Names ordered;
  for (const Initializer& each : model_.graph.initializers) {
    initializers.push_back(each.name);
    if (!contains(names, each.name)) continue;
    if (!is_wide(stored_floats(each))) {
      fail(Code::kUnsupported,
           "the weight '{}' is neither float32 nor float64, so it cannot be trained. Convert it, "
           "or leave it out of `trainable`",
           each.name);
    }
    if (options_->shapes.contains(each.name) || options_->constants.contains(each.name)) {
      fail(Code::kInvalidArgument, "trainable: '{}' is given a shape or a constant too", each.name);
    }
    ordered.push_back(each.name);
  }
  for (const std::string& name : names) {
    check_name(initializers, "trainable", "initializer", name);
  }
  return ordered;
}

std::vector<const NodeDef*> TrainableModel::training_normalizations(const Names& weights) const {
  Schedules schedules;
  std::vector<const NodeDef*> nodes = add_schedule(model_.graph, schedules).nodes;
  const Originals originals(nodes);
  std::erase_if(nodes, [&](const NodeDef* node) {
    if (!is(*node, "BatchNormalization") || node->inputs.size() <= kVarianceInput) return true;
    return !is_in_training_mode(*node) && !contains(weights, originals.of(node->inputs[1])) &&
           !contains(weights, originals.of(node->inputs[2]));
  });
  return nodes;
}

TrainableModel::Names TrainableModel::statistics(const Names& weights) const {
  const std::vector<Initializer>& initializers = model_.graph.initializers;
  Names names;
  for (const NodeDef* node : training_normalizations(weights)) {
    for (const std::string& name : {node->inputs[kMeanInput], node->inputs[kVarianceInput]}) {
      if (contains(weights, name)) {
        fail(Code::kInvalidArgument,
             "trainable: '{}' is a statistic, which {} updates by itself. Leave it out", name,
             describe(*node));
      }
      const auto stored = std::ranges::find(initializers, name, &Initializer::name);
      if (stored == initializers.end() || !is_wide(stored_floats(*stored)) ||
          contains(names, name)) {
        fail(Code::kUnsupported,
             "{}: its statistic '{}' cannot be updated, as it is no float32 or float64 initializer "
             "of its own. {}",
             describe(*node), name, kCureForMerging);
      }
      names.push_back(name);
    }
  }
  return names;
}

const Tensor& TrainableModel::value_of(const std::string& initializer) const {
  return std::get<Tensor>(
      std::ranges::find(model_.graph.initializers, initializer, &Initializer::name)->value);
}

std::map<std::string, std::int64_t> TrainableModel::stages() const {
  std::map<std::string, std::int64_t> stages;
  for (const NodeDef& node : model_.graph.nodes) {
    if (node.stage) stages.emplace(describe(node), *node.stage);
  }
  return stages;
}

graph::Module TrainableModel::import_evaluation(const Names& weights) const {
  ModelDef model = with_dropout(model_, /*training=*/false);
  model.graph.outputs = anchors_;
  for (NodeDef& node : model.graph.nodes) {
    if (!is(node, "BatchNormalization")) continue;
    node.attributes.erase("training_mode");
    node.outputs.resize(1);
  }
  return import(model, weights);
}

graph::Module TrainableModel::import_training(const Names& weights) const {
  ModelDef model = with_dropout(model_, /*training=*/true);
  Names& outputs = model.graph.outputs = anchors_;
  for (const NodeDef* original : training_normalizations(weights)) {
    NodeDef& node = model.graph.nodes[original - model_.graph.nodes.data()];
    node.attributes["training_mode"] = std::int64_t{1};
    node.outputs.resize(std::max<std::size_t>(node.outputs.size(), 3));
    for (const std::size_t output : {1, 2}) {
      std::string& name = node.outputs[output];
      if (name.empty()) name = fmt::format("{}:running{}", node.outputs[0], output);
      outputs.push_back(name);
    }
  }
  outputs.push_back(loss_);
  return import(model, weights);
}

graph::Module TrainableModel::import(const ModelDef& model, const Names& weights) const {
  std::vector<std::pair<std::string, graph::Type>> parameters;
  for (const Names& names : {weights, statistics(weights)}) {
    for (const std::string& name : names) {
      const Tensor& value = value_of(name);
      parameters.push_back({name, {value.dtype(), {value.shape().begin(), value.shape().end()}}});
    }
  }
  return import_definition(model, *options_, parameters);
}

}  // namespace ingot::onnx
