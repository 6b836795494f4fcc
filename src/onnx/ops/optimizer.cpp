// The domain ai.onnx.preview.training: one step of an optimiser over any number of tensors.
#include <array>
#include <functional>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// One tensor's part of a step. The scalars are float64.
struct Step {
  Expr rate;
  Expr count;  ///< Of the steps before this one.
  Expr x;
  Expr gradient;  ///< With that of the weight decay.
  std::vector<Expr> state;
};

/// The inputs are the rate, the count, then all tensors, all gradients and each kind of state in
/// turn. `update` gives the new tensor and its new state, which go out in the same arrangement.
Outputs optimize(Node& node, int states, const std::function<Data(const Step&)>& update) {
  const int tensors = (node.input_count() - 2) / (states + 2);
  if (tensors < 1 || node.input_count() != 2 + tensors * (states + 2)) {
    fail(Code::kInvalidArgument, "expected 2 inputs and then {} for each tensor, but got {}",
         states + 2, node.input_count());
  }
  const Expr rate = node.float_input(0).scalar().cast(DType::kFloat64);
  const Expr count = node.input(1).scalar().cast(DType::kFloat64);
  const double decay = node.real("norm_coefficient", 0);
  Data outputs(static_cast<std::size_t>(tensors) * (states + 1));
  for (int i = 0; i < tensors; ++i) {
    const auto part = [&](int kind) { return node.float_input(2 + kind * tensors + i); };
    Step step{rate, count, part(0), part(0) * decay + part(1)};
    step.state.reserve(states);
    for (int kind = 0; kind < states; ++kind) step.state.push_back(part(2 + kind));
    const Data updated = update(step);
    for (int kind = 0; kind <= states; ++kind) outputs[kind * tensors + i] = updated[kind];
  }
  return outputs;
}

Outputs momentum(Node& node) {
  const double alpha = node.required<float>("alpha");
  const double beta = node.required<float>("beta");
  const bool nesterov = node.choice("mode", {"standard", "nesterov"}) == "nesterov";
  return optimize(node, 1, [&](const Step& step) -> Data {
    const DType dtype = step.x.dtype();
    const Expr share = select(step.count > 0, step.count.like(beta), 1).cast(dtype);
    const Expr velocity = step.state[0] * alpha + step.gradient * share;
    const Expr direction = nesterov ? step.gradient + velocity * alpha : velocity;
    return {step.x - step.rate.cast(dtype) * direction, velocity};
  });
}

Outputs adagrad(Node& node) {
  const double decay = node.real("decay_factor", 0);
  const double epsilon = node.real("epsilon", 1e-6F);
  return optimize(node, 1, [&](const Step& step) -> Data {
    const Expr rate = (step.rate / (step.count * decay + 1)).cast(step.x.dtype());
    const Expr squares = step.state[0] + step.gradient * step.gradient;
    return {step.x - rate * step.gradient / (sqrt(squares) + epsilon), squares};
  });
}

Outputs adam(Node& node) {
  const double alpha = node.real("alpha", 0.9F);
  const double beta = node.real("beta", 0.999F);
  const double epsilon = node.real("epsilon", 1e-6F);
  const double decay = node.real("norm_coefficient_post", 0);
  return optimize(node, 2, [&](const Step& step) -> Data {
    const Expr correction = sqrt(1 - pow(beta, step.count)) / (1 - pow(alpha, step.count));
    const Expr rate = (step.rate * select(step.count > 0, correction, 1)).cast(step.x.dtype());
    const Expr mean = step.state[0] * alpha + step.gradient * (1 - alpha);
    const Expr squares = step.state[1] * beta + step.gradient * step.gradient * (1 - beta);
    return {(step.x - rate * mean / (sqrt(squares) + epsilon)) * (1 - decay), mean, squares};
  });
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Adagrad", adagrad},
    {"Adam", adam},
    {"Momentum", momentum},
});

}  // namespace

Operators optimizer_operators() { return kOperators; }

}  // namespace ingot::onnx
