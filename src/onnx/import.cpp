#include "onnx/import.h"

#include <set>

#include "core/fail.h"
#include "core/overloaded.h"
#include "graph/limits.h"
#include "onnx/anchors.h"
#include "onnx/expander.h"
#include "onnx/inputs.h"
#include "onnx/plan.h"
#include "onnx/reader.h"

namespace ingot::onnx {
namespace {

void check_outputs(const GraphDef& graph) {
  if (graph.outputs.empty()) fail(Code::kInvalidArgument, "the model has no outputs");
  std::set<std::string_view> seen;
  for (const std::string& name : graph.outputs) {
    if (!seen.insert(name).second) {
      fail(Code::kInvalidArgument, "the model lists the output '{}' twice", name);
    }
  }
}

std::int64_t weight_bytes(const GraphDef& graph);

/// Of an attribute or a stored tensor.
template <typename Variant>
std::int64_t bytes_of(const Variant& value) {
  return std::visit(
      Overloaded{
          [](const Tensor& tensor) -> std::int64_t { return tensor.byte_size(); },
          [](const NarrowTensor& tensor) -> std::int64_t { return tensor.codes.byte_size(); },
          [](const std::shared_ptr<const GraphDef>& graph) { return weight_bytes(*graph); },
          []<typename T>(const std::vector<T>& list) -> std::int64_t {
            return list.size() * sizeof(T);
          },
          [](const auto&) -> std::int64_t { return 0; }},
      value);
}

/// Classical models keep their weights in attributes.
std::int64_t weight_bytes(const GraphDef& graph) {
  std::int64_t bytes = 0;
  for (const Initializer& initializer : graph.initializers) bytes += bytes_of(initializer.value);
  for (const NodeDef& node : graph.nodes) {
    for (const auto& attribute : node.attributes) bytes += bytes_of(attribute.second);
  }
  return bytes;
}

std::int64_t weight_bytes(const ModelDef& model, const CompileOptions& options) {
  std::int64_t bytes = weight_bytes(model.graph);
  for (const FunctionDef& function : model.functions) bytes += weight_bytes(function.body);
  for (const auto& constant : options.constants) bytes += constant.second.byte_size();
  return bytes;
}

void add_output(graph::Module& module, const std::string& name, const Datum& output) {
  if (output.object != nullptr) {
    std::optional<graph::OutputLabels> labels = output.object->labels();
    if (!labels) {
      fail(Code::kUnsupported, "the output '{}' is {}, which Ingot cannot return", name,
           output.object->describe());
    }
    module.output_labels[module.output_names.size()] = std::move(*labels);
  }
  module.main.results.push_back(output.value);
  module.output_names.push_back(name);
}

}  // namespace

graph::Module import_model(const std::filesystem::path& model, const std::filesystem::path& origin,
                           const CompileOptions& options, const std::vector<std::string>& anchors) {
  ModelDef definition = read_model(model, origin);
  if (!anchors.empty()) set_anchors(definition.graph, anchors);
  check_outputs(definition.graph);
  return import_definition(definition, options);
}

graph::Module import_definition(
    const ModelDef& definition, const CompileOptions& options,
    const std::vector<std::pair<std::string, graph::Type>>& parameters) {
  const Plan plan = plan_import(definition);

  const graph::Budget budget(weight_bytes(definition, options));
  graph::Module module;
  graph::Builder builder(module.symbols, module.main);
  Bindings inputs = bind_inputs(definition.graph, options, module, builder);
  for (const auto& [name, type] : parameters) {
    inputs[name] = module.main.add_parameter(type);
    module.input_names.push_back(name);
  }
  const Data outputs = expand_graph(definition.graph, plan, std::move(inputs), builder);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    add_output(module, definition.graph.outputs[i], outputs[i]);
  }
  return module;
}

}  // namespace ingot::onnx
