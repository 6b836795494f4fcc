#include "onnx/serving/edits.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace ingot::onnx {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::NodeProto>;
using Names = std::set<std::string>;

bool is(const proto::NodeProto& node, std::string_view type) {
  return (node.domain().empty() || node.domain() == "ai.onnx") && node.op_type() == type;
}

/// Adds the names that `node` reads, in its subgraphs too.
void add_reads(proto::NodeProto& node, std::vector<std::string>& names) {
  names.insert(names.end(), node.input().begin(), node.input().end());
  for_each_subgraph(node, [&](proto::GraphProto& graph) {
    for (proto::NodeProto& inner : *graph.mutable_node()) add_reads(inner, names);
    for (const auto& output : graph.output()) names.push_back(output.name());
  });
}

class InferenceMode {
 public:
  void apply(proto::ModelProto& model) {
    note_names(*model.mutable_graph());
    for (auto& function : *model.mutable_functions()) {
      taken_.insert(function.input().begin(), function.input().end());
      note_names(*function.mutable_node());
    }
    rewrite(*model.mutable_graph()->mutable_node());
    for (auto& function : *model.mutable_functions()) rewrite(*function.mutable_node());
  }

 private:
  void note_names(proto::GraphProto& graph) {
    for (const auto& input : graph.input()) taken_.insert(input.name());
    for (const auto& tensor : graph.initializer()) taken_.insert(tensor.name());
    for (const auto& tensor : graph.sparse_initializer()) taken_.insert(tensor.values().name());
    note_names(*graph.mutable_node());
  }

  void note_names(Nodes& nodes) {
    for (proto::NodeProto& node : nodes) {
      taken_.insert(node.output().begin(), node.output().end());
      for_each_subgraph(node, [&](proto::GraphProto& graph) { note_names(graph); });
    }
  }

  void rewrite(Nodes& nodes) {
    Nodes result;
    for (proto::NodeProto& node : nodes) {
      for_each_subgraph(node, [&](proto::GraphProto& graph) { rewrite(*graph.mutable_node()); });
      if (is(node, "Dropout")) stop_dropping(node, result);
      if (is(node, "BatchNormalization")) freeze_statistics(node, result);
      *result.Add() = std::move(node);
    }
    nodes = std::move(result);
  }

  /// The flag is made false and not left out, which would turn it on if the model is trained again.
  void stop_dropping(proto::NodeProto& node, Nodes& before) {
    constexpr int kFlag = 2;
    if (node.input_size() <= kFlag || node.input(kFlag).empty()) return;
    std::string name = node.input(kFlag) + "_off";
    while (!taken_.insert(name).second) name += '_';
    proto::AttributeProto& value = *add_node(before, node, "Constant", name).add_attribute();
    value.set_name("value");
    value.set_type(proto::AttributeProto::TENSOR);
    value.mutable_t()->set_data_type(proto::TensorProto::BOOL);
    value.mutable_t()->add_int32_data(0);
    node.set_input(kFlag, name);
  }

  /// The further outputs are means and variances in turn, which now are the running ones.
  static void freeze_statistics(proto::NodeProto& node, Nodes& before) {
    constexpr int kMean = 3;
    constexpr int kVariance = 4;
    if (node.input_size() <= kVariance) return;
    erase_if(*node.mutable_attribute(), [](auto& each) { return each.name() == "training_mode"; });
    for (int i = node.output_size() - 1; i > 0; --i) {
      if (!node.output(i).empty()) {
        add_node(before, node, "Identity", node.output(i))
            .add_input(node.input(i % 2 == 1 ? kMean : kVariance));
      }
      node.mutable_output()->RemoveLast();
    }
  }

  /// In the stage of `beside`.
  static proto::NodeProto& add_node(Nodes& nodes, const proto::NodeProto& beside, const char* type,
                                    const std::string& output) {
    proto::NodeProto& node = *nodes.Add();
    node.set_op_type(type);
    node.add_output(output);
    *node.mutable_metadata_props() = beside.metadata_props();
    return node;
  }

  Names taken_;
};

Names needed_by_outputs(proto::GraphProto& graph) {
  std::map<std::string, proto::NodeProto*> producers;
  for (proto::NodeProto& node : *graph.mutable_node()) {
    for (const std::string& output : node.output()) producers[output] = &node;
  }
  std::vector<std::string> pending;
  for (const auto& output : graph.output()) pending.push_back(output.name());
  Names needed;
  while (!pending.empty()) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name.empty() || !needed.insert(name).second) continue;
    if (producers.contains(name)) add_reads(*producers.at(name), pending);
  }
  return needed;
}

}  // namespace

void set_inference_mode(proto::ModelProto& model) { InferenceMode().apply(model); }

void remove_unneeded(proto::GraphProto& graph) {
  const Names needed = needed_by_outputs(graph);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  const auto is_unneeded = [&](const auto& named) { return !is_needed(named.name()); };
  erase_if(*graph.mutable_node(),
           [&](const auto& node) { return std::ranges::none_of(node.output(), is_needed); });
  erase_if(*graph.mutable_input(), is_unneeded);
  erase_if(*graph.mutable_initializer(), is_unneeded);
  erase_if(*graph.mutable_value_info(), is_unneeded);
  erase_if(*graph.mutable_sparse_initializer(),
           [&](const auto& sparse) { return is_unneeded(sparse.values()); });
  erase_if(*graph.mutable_quantization_annotation(),
           [&](const auto& note) { return !is_needed(note.tensor_name()); });
}

}  // namespace ingot::onnx
