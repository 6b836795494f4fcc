// RNN, GRU and LSTM, and the reversal of sequences that differ in length.
#include <array>

#include "core/fail.h"
#include "onnx/flow/steps.h"
#include "onnx/ops/recurrence.h"

namespace ingot::onnx {
namespace {

/// For weights of shape [directions, gates, depth].
WeightProduct product_with(Expr weights) {
  return [weights](Expr rows, int direction, const Dim& first, const Dim& count) {
    // These nodes go before any loop that `rows` is in.
    const Expr matrix = at_position(weights, 0, direction).slice(0, first, count).transpose({1, 0});
    return matmul(rows, matrix.widened());
  };
}

template <CellKind kind>
Outputs layer(Node& node) {
  const Expr input = node.ranked_input(1, 3, 3);
  const Expr recurrent = node.ranked_input(2, 3, 3);
  return recurrent_layer(node, kind, recurrent.extent(2), [&](const LayerSizes& sizes) {
    return LayerWeights{
        product_with(input.expect_shape({sizes.directions, sizes.gates, input.extent(2)})),
        product_with(recurrent.expect_shape({sizes.directions, sizes.gates, sizes.hidden}))};
  });
}

Outputs reverse_sequence(Node& node) {
  const Expr x = node.moved_input(0);
  graph::check_axis(x.value(), 1);
  const int batch_axis = node.flag("batch_axis", true) ? 1 : 0;
  const int time_axis = node.flag("time_axis") ? 1 : 0;
  if (batch_axis == time_axis) {
    fail(Code::kInvalidArgument, "'batch_axis' and 'time_axis' are both {}", time_axis);
  }
  const Expr lengths =
      checked_lengths(node.input(1).expect_shape({x.extent(batch_axis)}), x.extent(time_axis))
          .placed_at(batch_axis, x.rank());
  const Expr time = x.positions(time_axis);
  Axes axes = axis_range(0, x.rank());
  axes[time_axis] = graph::kIndexed;
  const Expr source = select(time < lengths, lengths - 1 - time, time);
  return node.wrap(node.builder().gather(x.value(), axes, {source.value()}, x.shape()));
}

constexpr std::string_view kEmptyRow =
    "A sequence of length 0 ends in a state of zeros, as in ONNX Runtime.";

constexpr auto kOperators = std::to_array<Operator>({
    {"GRU", layer<CellKind::kGru>, kEmptyRow},
    {"LSTM", layer<CellKind::kLstm>,
     "A sequence of length 0 ends in a state of zeros, and `clip` bounds the gates but not the "
     "cell, both as in ONNX Runtime."},
    {"ReverseSequence", reverse_sequence},
    {"RNN", layer<CellKind::kRnn>, kEmptyRow},
});

}  // namespace

Operators recurrent_operators() { return kOperators; }

}  // namespace ingot::onnx
