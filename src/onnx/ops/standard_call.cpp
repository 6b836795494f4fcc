#include "onnx/ops/standard_call.h"

namespace ingot::onnx {

Outputs as_standard(Node& node, std::string_view name) {
  return find_operator("", name)->expand(node);
}

Expr call_standard(std::string_view name, const std::vector<Expr>& inputs, Attributes attributes) {
  const NodeDef definition{.inputs = Strings(inputs.size(), "of " + std::string(name)),
                           .outputs = {"result"}};
  Node node(definition, {.builder = &inputs.front().builder(),
                         .opset = supported_opsets("")->newest,
                         .inputs = Data(inputs.begin(), inputs.end()),
                         .attributes = std::move(attributes),
                         .needed_outputs = {true}});
  const Outputs outputs = as_standard(node, name);
  node.check_all_read();
  return node.wrap(outputs.data.front().value);
}

}  // namespace ingot::onnx
