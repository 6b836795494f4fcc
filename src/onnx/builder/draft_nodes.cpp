// How a node joins a draft: it is written as ONNX, checked against the standard, and imported.
#include <algorithm>

#include "onnx/builder/attributes.h"
#include "onnx/builder/draft.h"
#include "onnx/expander.h"
#include "onnx/reader.h"

namespace ingot::onnx {
namespace {

/// Keeps a mistyped count from exhausting the memory.
constexpr std::int64_t kMostOutputs = 1 << 20;

/// From opset 18, a Split into equal parts must repeat how many outputs it has.
void complete_split(proto::NodeProto& node, const Signature& signature) {
  if (signature.name != "Split" || signature.since < 18 || node.input_size() > 1 ||
      find_attribute(node, "num_outputs") != nullptr) {
    return;
  }
  proto::AttributeProto& count = *node.add_attribute();
  count.set_name("num_outputs");
  count.set_type(proto::AttributeProto::INT);
  count.set_i(node.output_size());
}

}  // namespace

std::int64_t Draft::usual_output_count(const proto::NodeProto& node,
                                       const Signature& signature) const {
  if (!signature.outputs.variadic()) return std::max<std::int64_t>(signature.outputs.fewest, 1);
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g()) return attribute.g().output_size() - (signature.name == "Loop" ? 1 : 0);
    if (attribute.name() == "num_outputs") return attribute.i();
    if (attribute.name() == "split") return attribute.ints_size();
  }
  if (signature.name == "Split" && node.input_size() == 2) {
    const auto& sizes = tensor(node.input(1)).type.shape;
    if (const auto count = sizes ? graph::product(*sizes).constant() : std::nullopt) return *count;
  }
  fail(Code::kInvalidArgument, "say how many outputs it has, with `outputs`");
}

void Draft::name_outputs(const Signature& signature, const Builder::Outputs& outputs,
                         const std::string& name, proto::NodeProto& node) const {
  if (const auto* names = std::get_if<Names>(&outputs)) {
    if (!name.empty()) fail(Code::kInvalidArgument, "give a name or the outputs' names, not both");
    for (const std::string& each : *names) node.add_output(each);
  } else {
    const auto* given = std::get_if<std::int64_t>(&outputs);
    const std::int64_t count = given != nullptr ? *given : usual_output_count(node, signature);
    if (count < 1 || count > kMostOutputs) {
      fail(Code::kInvalidArgument, "it cannot have {} outputs", count);
    }
    const std::string stem = name.empty() ? make_up(signature.name) : name;
    for (std::int64_t i = 0; i < count; ++i) {
      node.add_output(count == 1 ? stem : fmt::format("{}_{}", stem, i));
    }
  }
  std::set<std::string_view> seen;
  for (const std::string& output : node.output()) {
    if (output.empty()) continue;
    check_new(output);
    if (!seen.insert(output).second) fail(Code::kInvalidArgument, "two outputs are '{}'", output);
    if (!node.has_name()) node.set_name(output);
  }
  if (seen.empty()) fail(Code::kInvalidArgument, "it must have an output");
}

/// `scope` has the names that the subgraphs around `parent` define.
void Draft::survey_subgraphs(const proto::NodeProto& parent, const std::set<std::string>& scope,
                             DraftNode& node) const {
  for (const proto::AttributeProto& attribute : parent.attribute()) {
    if (!attribute.has_g()) continue;
    std::set<std::string> visible = scope;
    const auto use = [&](const std::string& name) {
      if (!name.empty() && !visible.contains(name)) node.uses.push_back(name);
    };
    const auto introduce = [&](const std::string& name) {
      if (positions_.contains(name) || std::ranges::count(node.message.output(), name) != 0) {
        fail(Code::kInvalidArgument, "'{}' defines '{}', which is a tensor of the model too",
             attribute.name(), name);
      }
      visible.insert(name);
      node.inner_names.push_back(name);
    };
    const proto::GraphProto& graph = attribute.g();
    for (const auto& input : graph.input()) introduce(input.name());
    for (const auto& weight : graph.initializer()) introduce(weight.name());
    for (const auto& weight : graph.sparse_initializer()) introduce(weight.values().name());
    for (const proto::NodeProto& inner : graph.node()) {
      const Signature& signature = find_signature(inner.op_type(), opset_);
      if (inner.domain() != signature.domain) {
        fail(Code::kInvalidArgument, "{} is not in the domain '{}'", signature.name,
             inner.domain());
      }
      node.domains.insert(inner.domain());
      std::ranges::for_each(inner.input(), use);
      survey_subgraphs(inner, visible, node);
      for (const std::string& name : inner.output()) {
        if (!name.empty()) introduce(name);
      }
    }
    for (const auto& output : graph.output()) use(output.name());
  }
}

/// A value for each output that has a name, or nothing if Ingot cannot compile the node.
std::optional<Values> Draft::expand(const DraftNode& node) {
  const proto::NodeProto& message = node.message;
  Bindings inputs;
  for (const std::string& name : node.uses) {
    const Entry& entry = tensor(name);
    // The importer would take each extent that was not worked out to be other than 1.
    const bool rank_in_doubt = entry.estimated && message.op_type() == "Squeeze" &&
                               message.input_size() == 1 && message.attribute().empty();
    if (entry.value == nullptr || rank_in_doubt) return {};
    inputs[name] = entry.value;
  }
  proto::GraphProto graph;
  *graph.add_node() = message;
  for (const std::string& name : message.output()) {
    if (!name.empty()) graph.add_output()->set_name(name);
  }
  const ModelDef model{.opsets = {{"", opset_}, {"ai.onnx.ml", kMlOpset}},
                       .graph = read_graph(graph)};
  const Checkpoint start = checkpoint();
  try {
    Values values;
    for (const Datum& output :
         expand_graph(model.graph, plan_import(model), std::move(inputs), primitives_)) {
      if (output.object != nullptr) fail(Code::kUnsupported, "a draft follows only plain tensors");
      values.push_back(output.value);
    }
    return values;
  } catch (const Error& error) {
    roll_back(start);
    if (error.code() == Code::kUnsupported) return {};
    // The caller names the node in its own way.
    std::string_view cause = error.what();
    const std::string place = describe(model.graph.nodes.front()) + ": ";
    if (cause.starts_with(place)) cause.remove_prefix(place.size());
    throw Error(error.code(), std::string(cause));
  }
}

Draft::Names Draft::add_node(const Signature& signature, const Names& inputs,
                             const Builder::Attributes& attributes, const Builder::Outputs& outputs,
                             const std::string& name) {
  DraftNode node{.domains = {std::string(signature.domain)}};
  proto::NodeProto& message = node.message;
  message.set_op_type(std::string(signature.name));
  message.set_domain(std::string(signature.domain));
  InputTypes types;
  for (const std::string& input : inputs) {
    message.add_input(input);
    types.push_back(input.empty() ? PartialType() : tensor(input).type);
    if (!input.empty()) node.uses.push_back(input);
  }
  while (message.input_size() > signature.inputs.fewest && message.input().rbegin()->empty() &&
         message.input_size() <= signature.inputs.formal.size()) {
    message.mutable_input()->RemoveLast();
  }
  write_attributes(attributes, signature, message);
  name_outputs(signature, outputs, name, message);
  complete_split(message, signature);
  check_arity(message, signature);
  check_input_types(message, signature, types);
  survey_subgraphs(message, {}, node);

  bool estimated = false;
  for (const std::string& used : node.uses) {
    const Entry& entry = tensor(used);
    estimated = estimated || entry.estimated;
    if (stage_ && entry.stage > stage_) {
      fail(Code::kInvalidArgument, "it is in stage {}, but '{}' comes from the later stage {}",
           *stage_, used, *entry.stage);
    }
  }
  if (stage_) {
    auto& stage = *message.add_metadata_props();
    stage.set_key(kStageKey);
    stage.set_value(std::to_string(*stage_));
  }

  const std::optional<Values> values = expand(node);
  std::size_t next_value = 0;
  for (int i = 0; i < message.output_size(); ++i) {
    if (message.output(i).empty()) continue;
    Entry entry{.name = message.output(i), .estimated = estimated || !values, .stage = stage_};
    if (values) {
      entry.value = values->at(next_value++);
      check_output_type(signature, i, static_cast<int>(entry.value->dtype));
    } else {
      entry.type = estimate_output(message, signature, types, i, module_.symbols);
      const auto dtype = dtype_from_number(entry.type.element);
      if (dtype && entry.type.shape) {
        entry.value = module_.main.add_parameter({*dtype, *entry.type.shape});
      }
    }
    define(std::move(entry));
  }
  Names results(message.output().begin(), message.output().end());
  inner_names_.insert(node.inner_names.begin(), node.inner_names.end());
  nodes_.push_back(std::move(node));
  return results;
}

}  // namespace ingot::onnx
