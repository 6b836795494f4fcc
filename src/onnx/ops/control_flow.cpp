// Operators with subgraphs.
#include <array>
#include <limits>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Values tensors_of(const Data& data) {
  Values values;
  for (const Datum& datum : data) {
    if (datum.object != nullptr)
      fail(Code::kUnsupported, "{} as a result", datum.object->describe());
    values.push_back(datum.value);
  }
  return values;
}

Outputs if_else(Node& node) {
  const auto branch = [&](std::string_view name) {
    return [&node, subgraph = node.required<Subgraph>(name)](graph::Builder& into) {
      return tensors_of(node.expand(*subgraph, into, {}));
    };
  };
  return node.builder().branch(node.input(0).value(), branch("then_branch"), branch("else_branch"));
}

/// Exporters declare the iteration number and the condition either as scalars or as vectors.
graph::Value* as_declared(Expr scalar, const InputDef& input) {
  return (input.shape && input.shape->size() == 1 ? scalar.reshape({1}) : scalar).value();
}

Outputs loop(Node& node) {
  const auto body = node.required<Subgraph>("body");
  const std::optional<Expr> limit = node.optional_input(0);
  const std::optional<Expr> condition = node.optional_input(1);
  const Values carried = values_of(node.inputs(2));
  if (body->inputs.size() < carried.size() + 2 || body->outputs.size() < carried.size() + 1) {
    fail(Code::kInvalidArgument,
         "the body has {} inputs and {} outputs, but must have {} inputs and at least {} outputs",
         body->inputs.size(), body->outputs.size(), carried.size() + 2, carried.size() + 1);
  }
  const auto build_body = [&](graph::Builder& into, std::span<graph::Value* const> parameters) {
    Data arguments = {as_declared({into, parameters[0]}, body->inputs[0]),
                      as_declared({into, into.scalar(DType::kBool, 1)}, body->inputs[1])};
    arguments.insert(arguments.end(), parameters.begin() + 1, parameters.end());
    return tensors_of(node.expand(*body, into, arguments));
  };
  const Integers unlimited = {std::numeric_limits<std::int64_t>::max()};
  return node.builder().loop((limit ? *limit : node.vector(unlimited)).value(),
                             (condition ? *condition : node.scalar(DType::kBool, 1)).value(),
                             carried, build_body);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"If", if_else},
    {"Loop", loop},
});

}  // namespace

Operators control_flow_operators() { return kOperators; }

}  // namespace ingot::onnx
