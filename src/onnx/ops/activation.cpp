// Activation functions.
#include <array>
#include <cmath>
#include <numbers>

#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// Evaluates `formula` on the input, in float32 if that is a 16-bit float.
template <Expr (*formula)(Node&, Expr)>
Outputs of_floats(Node& node) {
  const Expr x = node.float_input(0);
  return formula(node, x.widened()).cast(x.dtype());
}

Outputs relu(Node& node) { return max(node.input(0), 0); }

Outputs prelu(Node& node) {
  const Expr x = node.input(0);
  return select(x < 0, x * node.input(1).broadcast(x.shape()), x);
}

Outputs shrink(Node& node) {
  const Expr input = node.input(0);
  const Expr x = is_float(input.dtype()) ? input.widened() : input.cast(DType::kFloat64);
  const double bias = node.real("bias", 0);
  const double lambda = node.real("lambd", 0.5F);
  return select(x < -lambda, x + bias, select(x > lambda, x - bias, 0)).cast(input.dtype());
}

Expr leaky_relu(Node& node, Expr x) { return select(x < 0, x * node.real("alpha", 0.01F), x); }

Expr thresholded_relu(Node& node, Expr x) { return select(x > node.real("alpha", 1), x, 0); }

Expr elu(Node& node, Expr x) {
  return select(x < 0, x.apply(Fn::kExpm1) * node.real("alpha", 1), x);
}

Expr selu(Node& node, Expr x) {
  const double alpha = node.real("alpha", 1.6732632F);
  return select(x < 0, x.apply(Fn::kExpm1) * alpha, x) * node.real("gamma", 1.050701F);
}

Expr celu(Node& node, Expr x) {
  const double alpha = node.real("alpha", 1);
  return max(x, 0) + min((x / alpha).apply(Fn::kExpm1) * alpha, 0);
}

Expr hard_sigmoid(Node& node, Expr x) {
  return clamp(x * node.real("alpha", 0.2F) + node.real("beta", 0.5F), 0, 1);
}

Expr hard_swish(Node& /*node*/, Expr x) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }

Expr swish(Node& node, Expr x) { return x * (x * node.real("alpha", 1)).apply(Fn::kSigmoid); }

/// log(1 + exp(x)), in a form that cannot overflow.
Expr softplus(Node& /*node*/, Expr x) { return max(x, 0) + exp(-abs(x)).apply(Fn::kLog1p); }

Expr softsign(Node& /*node*/, Expr x) { return x / (abs(x) + 1); }

Expr mish(Node& node, Expr x) { return x * softplus(node, x).apply(Fn::kTanh); }

Expr gelu(Node& node, Expr x) {
  if (node.choice("approximate", {"none", "tanh"}) == "none") {
    return x * 0.5 * ((x * (std::numbers::sqrt2 / 2)).apply(Fn::kErf) + 1);
  }
  // (1 + tanh(u)) / 2 is the sigmoid of 2u, which does not cancel for a negative u.
  const double slope = -2 * std::sqrt(2 / std::numbers::pi);
  return x / (exp(x * (x * x * (0.044715 * slope) + slope)) + 1);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Celu", of_floats<celu>},
    {"Elu", of_floats<elu>},
    {"Gelu", of_floats<gelu>},
    {"HardSigmoid", of_floats<hard_sigmoid>},
    {"HardSwish", of_floats<hard_swish>},
    {"LeakyRelu", of_floats<leaky_relu>},
    {"Mish", of_floats<mish>},
    {"PRelu", prelu},
    {"Relu", relu},
    {"Selu", of_floats<selu>},
    {"Shrink", shrink},
    {"Softplus", of_floats<softplus>},
    {"Softsign", of_floats<softsign>},
    {"Swish", of_floats<swish>},
    {"ThresholdedRelu", of_floats<thresholded_relu>},
});

}  // namespace

Operators activation_operators() { return kOperators; }

}  // namespace ingot::onnx
