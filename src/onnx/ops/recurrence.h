// Recurrent layers, apart from how they multiply by their weights.
#pragma once

#include <functional>

#include "onnx/registry.h"

namespace ingot::onnx {

enum class CellKind : std::uint8_t { kRnn, kGru, kLstm };

/// The sizes that a layer's weights must have.
struct LayerSizes {
  int directions;
  Dim hidden;
  Dim gates;  ///< The hidden size times the number of gates.
};

/// Gives the columns [first, first + count) of `rows` times a direction's weights, of which each
/// gate has `hidden` columns. Builds with the builder of `rows`, which may be inside a loop.
using WeightProduct =
    std::function<Expr(Expr rows, int direction, const Dim& first, const Dim& count)>;

struct LayerWeights {
  WeightProduct input;
  WeightProduct recurrent;
};

/// Reads the attributes and inputs of RNN, GRU or LSTM, but leaves W and R to `read_weights`.
/// `hidden` is the size that the weights have, which the attribute must agree with.
Outputs recurrent_layer(Node& node, CellKind kind, const Dim& hidden,
                        const std::function<LayerWeights(const LayerSizes&)>& read_weights);

}  // namespace ingot::onnx
