#include "onnx/import.h"

#include <set>

#include "core/fail.h"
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

}  // namespace

graph::Module import_model(const std::filesystem::path& model, const std::filesystem::path& origin,
                           const CompileOptions& options, const std::vector<std::string>& anchors) {
  ModelDef definition = read_model(model, origin);
  if (!anchors.empty()) set_anchors(definition.graph, anchors);
  check_outputs(definition.graph);
  const Plan plan = plan_import(definition);

  graph::Module module;
  graph::Builder builder(module.symbols, module.main);
  Bindings inputs = bind_inputs(definition.graph, options, module, builder);
  module.main.results = expand_graph(definition.graph, plan, std::move(inputs), builder);
  module.output_names = definition.graph.outputs;
  return module;
}

}  // namespace ingot::onnx
