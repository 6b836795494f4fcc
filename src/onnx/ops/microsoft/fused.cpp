// ONNX Runtime's fusions of standard operators, and its own names for some. The passes fuse anyway,
// so each is just its parts again.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/pixels.h"
#include "onnx/ops/standard_call.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// Copies the node's attribute `name`, if it has one.
template <typename T>
void pass_on(Node& node, const std::string& name, Attributes& into, const std::string& as) {
  if (const T* value = node.find<T>(name)) into.emplace(as, *value);
}

/// `x`, widened, plus the input `index` along its last axis.
Expr plus_bias(Node& node, Expr x, int index) {
  if (x.rank() == 0) fail(Code::kInvalidArgument, "a scalar cannot take a bias");
  return x.widened() + node.float_input(index).expect_shape({x.shape().back()}).widened();
}

Expr tanh_gelu(Expr x) {
  return call_standard("Gelu", {x}, {{"approximate", std::string("tanh")}});
}

Outputs gelu(Node& node) { return call_standard("Gelu", {node.float_input(0)}); }

Outputs bias_gelu(Node& node) {
  const Expr x = node.float_input(0);
  return call_standard("Gelu", {plus_bias(node, x, 1)}).cast(x.dtype());
}

Outputs fast_gelu(Node& node) {
  const Expr x = node.float_input(0);
  return tanh_gelu(node.optional_input(1) ? plus_bias(node, x, 1) : x).cast(x.dtype());
}

Outputs gemm_fast_gelu(Node& node) {
  const Expr x = node.float_input(0);
  const Expr y = matmul(x.widened(), node.float_input(1).widened());
  return tanh_gelu(node.optional_input(2) ? plus_bias(node, y, 2) : y).cast(x.dtype());
}

Outputs quick_gelu(Node& node) {
  const auto alpha = static_cast<float>(node.real("alpha", 1.702F));
  return call_standard("Swish", {node.float_input(0)}, {{"alpha", alpha}});
}

Outputs bias_split_gelu(Node& node) {
  const Expr x = node.float_input(0);
  const Expr sum = plus_bias(node, x, 1);
  const int last = x.rank() - 1;
  const Dim half = floor_div(x.extent(last), 2);
  node.builder().require({graph::equal(half * 2, x.extent(last))},
                         "the last axis, of size %d, cannot be halved", {x.extent(last)});
  return (sum.slice(last, 0, half) * call_standard("Gelu", {sum.slice(last, half, half)}))
      .cast(x.dtype());
}

Outputs bias_add(Node& node) {
  const Expr x = node.float_input(0);
  return (plus_bias(node, x, 1) + node.input(2).expect_shape(x.shape()).widened()).cast(x.dtype());
}

/// The attribute "activation", which is one of `supported`, or empty for none.
std::string activation_of(Node& node, std::initializer_list<std::string_view> supported) {
  const auto* name = node.find<std::string>("activation");
  if (name == nullptr || name->empty()) return {};
  if (std::ranges::find(supported, *name) == supported.end()) {
    fail(Code::kUnsupported, "the activation {:?} is not supported. These are: {}", *name,
         fmt::join(supported, ", "));
  }
  return *name;
}

Outputs fused_conv(Node& node) {
  Expr y = node.wrap(as_standard(node, "Conv").data.front().value);
  if (const auto residual = node.optional_input(3)) y = y + residual->expect_shape(y.shape());
  const std::string activation = activation_of(
      node, {"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const auto* given = node.find<Floats>("activation_params");
  const Floats parameters = given != nullptr ? *given : Floats();
  const auto expect = [&](std::size_t count) {
    check_length("activation_params", parameters.size(), count);
  };
  if (activation == "Clip") {
    expect(2);
    return clamp(y, double{parameters[0]}, double{parameters[1]});
  }
  if (activation == "HardSigmoid") {
    expect(2);
    return call_standard(activation, {y}, {{"alpha", parameters[0]}, {"beta", parameters[1]}});
  }
  if (activation == "LeakyRelu") {
    expect(1);
    return call_standard(activation, {y}, {{"alpha", parameters[0]}});
  }
  expect(0);
  return activation.empty() ? y : call_standard(activation, {y});
}

/// The weights have their channels last too.
Outputs nhwc_conv(Node& node) {
  Attributes attributes;
  pass_on<std::string>(node, "auto_pad", attributes, "auto_pad");
  pass_on<std::int64_t>(node, "group", attributes, "group");
  for (const char* name : {"dilations", "kernel_shape", "pads", "strides"}) {
    pass_on<Integers>(node, name, attributes, name);
  }
  const int rank = node.float_input(0, 3).rank();
  std::vector<Expr> inputs = {channels_first(node.input(0)),
                              channels_first(node.ranked_input(1, rank, rank))};
  if (const auto bias = node.optional_input(2)) inputs.push_back(*bias);
  return channels_last(call_standard("Conv", inputs, std::move(attributes)));
}

Outputs fused_gemm(Node& node) {
  const Expr y = node.wrap(as_standard(node, "Gemm").data.front().value);
  const std::string activation =
      activation_of(node, {"Celu", "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid",
                           "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  if (activation.empty()) return y;
  Attributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    pass_on<float>(node, "activation_" + name, attributes, name);
  }
  return call_standard(activation, {y}, std::move(attributes));
}

Outputs fused_matmul(Node& node) {
  const auto operand = [&](int index, const std::string& letter) {
    const Expr x = node.float_input(index, 1).widened();
    Axes order = axis_range(0, x.rank());
    // The rows come first in memory, before the batch axes.
    if (node.flag("transBatch" + letter) && x.rank() > 2) {
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (node.flag("trans" + letter) && x.rank() > 1) std::swap(order[x.rank() - 2], order.back());
    return x.transpose(order);
  };
  const Expr a = operand(0, "A");
  return (matmul(a, operand(1, "B")) * node.real("alpha", 1)).cast(node.input(0).dtype());
}

Outputs expand_dims(Node& node) {
  const Expr x = node.moved_input(0);
  const Integers axis = node.constant_input(1);
  check_length("axis", axis.size(), 1);
  Dims shape = x.shape();
  shape.insert(shape.begin() + checked_axis(axis[0], x.rank() + 1), 1);
  return x.reshape(shape);
}

Outputs range(Node& node) {
  const Expr start = node.input(0);
  return call_standard("Range",
                       {start, node.input(1), node.optional_input(2).value_or(start.like(1))});
}

constexpr auto kOperators = std::to_array<Operator>({
    {"BiasAdd", bias_add},
    {"BiasGelu", bias_gelu},
    {"BiasSplitGelu", bias_split_gelu},
    {"ExpandDims", expand_dims},
    {"FastGelu", fast_gelu},
    {"FusedConv", fused_conv},
    {"FusedGemm", fused_gemm,
     "The activations `ScaledTanh` and `ParametricSoftplus` are not supported."},
    {"FusedMatMul", fused_matmul},
    {"GatherND", [](Node& node) { return as_standard(node, "GatherND"); }},
    {"Gelu", gelu},
    {"GemmFastGelu", gemm_fast_gelu},
    {"NhwcConv", nhwc_conv},
    {"QuickGelu", quick_gelu},
    {"Range", range},
    {"TransposeMatMul", fused_matmul},
    {"Trilu", [](Node& node) { return as_standard(node, "Trilu"); }},
});

}  // namespace

Operators microsoft_fused_operators() { return kOperators; }

}  // namespace ingot::onnx
