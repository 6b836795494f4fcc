// What ONNX Runtime's Attention does after its projection, which QAttention does too.
#pragma once

#include <optional>

#include "onnx/registry.h"

namespace ingot::onnx {

/// What may hide keys from queries, or favour them, in ONNX Runtime's attention operators.
struct AttentionMasks {
  std::optional<Expr> mask_index;  ///< Lengths, or ends and starts, or 0 and 1 for each key.
  std::optional<Expr> bias;        ///< Added to the scores.
};

/// The scores, [batch, heads, queries, keys], after the masks and the attributes "unidirectional"
/// and "mask_filter_value". The first `past_length` keys come from the past.
Expr masked_scores(Node& node, Expr scores, const AttentionMasks& masks, const Dim& past_length);

/// The outputs "output" and "present", in the dtype of `projected`. That holds the queries, keys
/// and values side by side, [batch, length, their sizes' sum]. `past` is
/// [2, batch, heads, past length, size]. Reads every attribute that Attention has.
Outputs packed_attention(Node& node, Expr projected, const AttentionMasks& masks,
                         const std::optional<Expr>& past);

}  // namespace ingot::onnx
