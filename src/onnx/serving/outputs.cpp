#include "onnx/serving/outputs.h"

#include <algorithm>
#include <set>

#include "core/fail.h"
#include "core/log.h"
#include "onnx/anchors.h"
#include "onnx/import.h"

namespace ingot::onnx {
namespace {

using Names = std::vector<std::string>;

Names usual_outputs(const proto::GraphProto& graph, const std::string& loss) {
  Names names;
  for (const auto& output : graph.output()) {
    if (output.name() != loss) names.push_back(output.name());
  }
  if (!names.empty()) return names;
  log::warning(
      "the model has no output but its loss, '{}', so the saved one computes that. Name the "
      "tensors to serve in `outputs`.",
      loss);
  return {loss};
}

void check_outputs(const proto::GraphProto& graph, const Names& outputs) {
  if (outputs.empty()) fail(Code::kInvalidArgument, "outputs: expected at least one name");
  Names tensors;
  for (const auto& input : graph.input()) tensors.push_back(input.name());
  for (const auto& tensor : graph.initializer()) tensors.push_back(tensor.name());
  for (const auto& node : graph.node()) {
    tensors.insert(tensors.end(), node.output().begin(), node.output().end());
  }
  std::erase(tensors, "");
  for (const std::string& name : outputs) {
    check_name(tensors, "outputs", "tensor", name);
    if (std::ranges::count(outputs, name) > 1) {
      fail(Code::kInvalidArgument, "outputs: '{}' is given twice", name);
    }
  }
}

/// ONNX demands a shape of a tensor that is an output.
bool is_complete(const proto::ValueInfoProto& value) {
  return value.has_type() &&
         (!value.type().has_tensor_type() || value.type().tensor_type().has_shape());
}

proto::ValueInfoProto declaration_of(const proto::GraphProto& graph, const std::string& name) {
  for (const auto* values : {&graph.output(), &graph.input(), &graph.value_info()}) {
    for (const proto::ValueInfoProto& value : *values) {
      if (value.name() == name && is_complete(value)) return value;
    }
  }
  proto::ValueInfoProto value;
  value.set_name(name);
  return value;
}

std::set<std::string> input_dimensions(const proto::GraphProto& graph) {
  std::set<std::string> names;
  for (const auto& input : graph.input()) {
    for (const auto& dim : input.type().tensor_type().shape().dim()) names.insert(dim.dim_param());
  }
  return names;
}

/// Takes what the file does not declare from the importer.
void complete_outputs(proto::GraphProto& graph, const Names& undeclared,
                      const CompileOptions& options, const std::filesystem::path& model,
                      const std::filesystem::path& origin) {
  const graph::Module module = import_model(model, origin, options, undeclared);
  // What the session fixes stays free in the saved model.
  const bool sizes_hold =
      options.dims.empty() && options.shapes.empty() && options.constants.empty();
  const std::set<std::string> dimensions = input_dimensions(graph);
  for (proto::ValueInfoProto& output : *graph.mutable_output()) {
    if (is_complete(output)) continue;
    const auto found = std::ranges::find(module.output_names, output.name());
    const auto index = static_cast<std::size_t>(found - module.output_names.begin());
    if (found == module.output_names.end() || module.output_labels.contains(index)) {
      fail(Code::kUnsupported, "outputs: the type of '{}' cannot be told. Declare it in the model",
           output.name());
    }
    const graph::Type& known = *module.main.results[index];
    auto& type = *output.mutable_type()->mutable_tensor_type();
    type.set_elem_type(static_cast<int>(known.dtype));
    proto::TensorShapeProto& shape = *type.mutable_shape();
    for (const graph::Dim& extent : known.shape) {
      auto& dim = *shape.add_dim();
      if (const auto size = extent.constant(); size && sizes_hold) dim.set_dim_value(*size);
      if (const auto name = extent.symbol_name(); name && dimensions.contains(*name)) {
        dim.set_dim_param(*name);
      }
    }
  }
}

}  // namespace

void set_outputs(proto::GraphProto& graph, const ServingRequest& request,
                 const std::filesystem::path& model, const std::filesystem::path& origin) {
  const Names names = request.outputs ? *request.outputs : usual_outputs(graph, request.loss);
  check_outputs(graph, names);
  google::protobuf::RepeatedPtrField<proto::ValueInfoProto> outputs;
  Names undeclared;
  for (const std::string& name : names) {
    proto::ValueInfoProto output = declaration_of(graph, name);
    if (!is_complete(output)) undeclared.push_back(name);
    outputs.Add(std::move(output));
  }
  *graph.mutable_output() = std::move(outputs);
  if (!undeclared.empty()) complete_outputs(graph, undeclared, request.options, model, origin);
}

}  // namespace ingot::onnx
