// ONNX Runtime's operators on quantised tensors, other than products. Most dequantise, compute in
// float32 and quantise again, which fuses into one kernel.
#include "onnx/ops/quantized.h"

#include <array>

#include "onnx/ops/checked_index.h"
#include "onnx/ops/pixels.h"
#include "onnx/ops/standard_call.h"
#include "onnx/ops/window.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// `x` under the scale and the zero point that are the inputs `scale` and `zero`.
Expr dequantized(Node& node, Expr x, int scale, int zero) {
  return dequantize(x, node.float_input(scale).scalar(), scalar_zero_point_input(node, zero, x));
}

/// Three inputs in a row: a tensor, its scale and its zero point.
Expr real_input(Node& node, int first, int min_rank = 0) {
  return dequantized(node, byte_input(node, first, min_rank), first + 1, first + 2);
}

/// `y` in the dtype of the input `like`, under the input `scale` and the zero point after it.
Expr quantized(Node& node, Expr y, int scale, int like = 0) {
  const Expr model = node.input(like);
  return quantize_steps(y / node.float_input(scale).scalar(),
                        scalar_zero_point_input(node, scale + 1, model), {model.dtype()})
      .stored;
}

Outputs quantize_linear(Node& node) { return as_standard(node, "QuantizeLinear"); }

Outputs dequantize_linear(Node& node) { return as_standard(node, "DequantizeLinear"); }

template <Fn kFn>
Outputs q_linear_binary(Node& node) {
  const Expr a = real_input(node, 0);
  return quantized(node, Expr::binary(kFn, a, real_input(node, 3)), 6);
}

Outputs q_linear_sigmoid(Node& node) {
  return quantized(node, real_input(node, 0).apply(Fn::kSigmoid), 3);
}

Outputs q_linear_leaky_relu(Node& node) {
  const Expr x = real_input(node, 0);
  return quantized(node, select(x < 0, x * node.real("alpha", 0.01F), x), 3);
}

Outputs q_linear_softmax(Node& node) {
  const Expr x = real_input(node, 0, 1);
  const bool flattens = node.required<std::int64_t>("opset") < 13;
  const int axis = node.axis(x.rank(), -1);
  const Expr rows =
      flattens ? x.reshape(joined(x.extents(0, axis), {graph::product(x.extents(axis, x.rank()))}))
               : x;
  return quantized(node, node.wrap(node.builder().softmax(rows.value(), {axis})).reshape(x.shape()),
                   3);
}

Outputs q_linear_concat(Node& node) {
  std::vector<Expr> parts = {quantized(node, real_input(node, 2, 1), 0, 2)};
  for (int first = 5; first < node.input_count(); first += 3) {
    parts.push_back(quantized(node, real_input(node, first), 0, first));
  }
  return concat(parts, checked_axis(node.required<std::int64_t>("axis"), parts.front().rank()));
}

Outputs q_linear_where(Node& node) {
  const Expr if_true = real_input(node, 1);
  const Expr if_false = real_input(node, 4);
  return quantized(node, select(node.input(0), if_true, if_false), 7, 1);
}

/// Applies `pool` to the first input, with its channels on axis 1.
template <typename Pool>
Expr quantized_pool(Node& node, const Pool& pool) {
  const Expr x = real_input(node, 0, 3);
  if (!node.flag("channels_last")) return quantized(node, pool(x), 3);
  return quantized(node, channels_last(pool(channels_first(x))), 3);
}

Sliding slide_pool(Node& node, Expr x) {
  return slide(node, x, node.required<Integers>("kernel_shape"), node.flag("ceil_mode"));
}

Outputs q_linear_average_pool(Node& node) {
  return quantized_pool(node, [&](Expr x) {
    const Sliding sliding = slide_pool(node, x);
    const Expr sums = pooled(x, Fn::kAdd, sliding);
    if (node.flag("count_include_pad")) {
      // Unlike AveragePool, it also counts the taps beyond the padding.
      double taps = 1;
      for (const graph::WindowAxis& axis : sliding.window) taps *= static_cast<double>(axis.size);
      return sums / taps;
    }
    const Expr ones = x.like(1).broadcast(joined({1, 1}, x.extents(2, x.rank())));
    return sums / pooled(ones, Fn::kAdd, sliding);
  });
}

Outputs q_linear_global_average_pool(Node& node) {
  return quantized_pool(node, [](Expr x) { return x.mean(axis_range(2, x.rank())); });
}

Outputs nhwc_max_pool(Node& node) {
  const Expr x = channels_first(byte_input(node, 0, 3));
  return channels_last(pooled(x, Fn::kMax, slide_pool(node, x)));
}

Outputs q_embed_layer_normalization(Node& node) {
  // The tables, the weight and the bias; each has its scale 6 inputs on, and its zero point 11.
  enum Parameter : std::uint8_t { kWords = 2, kPositions, kSegments, kWeight, kBias };
  const Expr ids = node.ranked_input(0, 2, 2);
  const Dim width = byte_input(node, kWords, 2, 2).extent(1);
  const auto real = [&](int index, Expr codes) {
    return dequantized(node, codes, index + 6, index + 11);
  };
  const auto embed = [&](int index, Expr rows) {
    const Expr table = byte_input(node, index, 2, 2);
    const Dim& count = table.extent(0);
    return real(index, table.expect_shape({count, width}).take(0, checked_index(rows, count)));
  };
  Expr x = embed(kWords, ids);
  x = x + embed(kPositions, node.iota(ids.extent(1)));
  if (const auto segments = node.optional_input(1)) {
    x = x + embed(kSegments, segments->expect_shape(ids.shape()));
  }
  x = node.wrap(node.builder().normalize(x.value(), {node.real("epsilon", 1e-12F)}));
  x = x * real(kWeight, byte_input(node, kWeight).expect_shape({width}));
  x = x + real(kBias, byte_input(node, kBias).expect_shape({width}));

  const std::optional<Expr> mask = node.optional_input(7);
  if (!mask) return {x, node.scalar(DType::kInt32, 0).broadcast({ids.extent(0)})};
  return {x, equal(mask->expect_shape(ids.shape()), 1).cast(DType::kInt32).sum({1}).squeeze({1})};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DequantizeLinear", dequantize_linear},
    {"NhwcMaxPool", nhwc_max_pool},
    {"QEmbedLayerNormalization", q_embed_layer_normalization},
    {"QLinearAdd", q_linear_binary<Fn::kAdd>},
    {"QLinearAveragePool", q_linear_average_pool},
    {"QLinearConcat", q_linear_concat},
    {"QLinearGlobalAveragePool", q_linear_global_average_pool},
    {"QLinearLeakyRelu", q_linear_leaky_relu},
    {"QLinearMul", q_linear_binary<Fn::kMul>},
    {"QLinearSigmoid", q_linear_sigmoid},
    {"QLinearSoftmax", q_linear_softmax},
    {"QLinearWhere", q_linear_where},
    {"QuantizeLinear", quantize_linear},
});

}  // namespace

Operators microsoft_quantized_operators() { return kOperators; }

}  // namespace ingot::onnx
