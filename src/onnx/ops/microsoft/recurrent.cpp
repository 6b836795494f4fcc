// The LSTM that ONNX Runtime's quantiser writes.
#include <array>

#include "onnx/flow/steps.h"
#include "onnx/ops/quantized.h"
#include "onnx/ops/recurrence.h"

namespace ingot::onnx {
namespace {

/// For the weights [directions, depth, gates] at `index`, with their scales at `scale_index` and
/// their zero points after those. The other operand is quantised anew for each product.
WeightProduct quantized_product(Node& node, int index, int scale_index, const LayerSizes& sizes) {
  const Expr given = byte_input(node, index, 3, 3);
  const Expr weights = given.expect_shape({sizes.directions, given.extent(1), sizes.gates});
  const auto by_column = [&](Expr parameter) {
    return parameter.placed_at(0, 2).broadcast({sizes.directions, sizes.gates});
  };
  const Expr scales = by_column(node.float_input(scale_index, 1));
  const Expr zeros = by_column(byte_input(node, scale_index + 1, 1));
  zero_point_input(node, scale_index + 1, weights);  // Checks the dtype.
  return [=](Expr rows, int direction, const Dim& first, const Dim& count) {
    const auto part = [&](Expr all) {
      const Expr columns = at_position(all, 0, direction).slice(all.rank() - 2, first, count);
      return Expr(rows.builder(), columns.value());
    };
    const auto [codes, scale, zero] = quantize_dynamically(rows);
    const Expr sums = integer_matmul(codes, zero, part(weights), part(zeros));
    return sums.cast(DType::kFloat32) * (scale * part(scales));
  };
}

Outputs dynamic_quantize_lstm(Node& node) {
  const Dim hidden = node.ranked_input(2, 3, 3).extent(1);
  return recurrent_layer(node, CellKind::kLstm, hidden, [&](const LayerSizes& sizes) {
    return LayerWeights{quantized_product(node, 1, 8, sizes),
                        quantized_product(node, 2, 10, sizes)};
  });
}

constexpr auto kOperators = std::to_array<Operator>({
    {"DynamicQuantizeLSTM", dynamic_quantize_lstm,
     "The hidden state is quantised over the whole batch, including rows that have ended. ONNX "
     "Runtime divides the batch between its threads first, and so rounds differently."},
});

}  // namespace

Operators microsoft_recurrent_operators() { return kOperators; }

}  // namespace ingot::onnx
