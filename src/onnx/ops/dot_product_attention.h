// The steps of scaled dot-product attention, so that every operator spells them the same way:
// matmul, scale, add a bias, softmax, matmul. Tensors are [batch, heads, length, size].
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

#include "onnx/node.h"

namespace ingot::onnx {

/// The bias of a key that a query may not see.
inline constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// A required attribute that counts heads.
std::int64_t head_count(Node& node, std::string_view name);
/// The attribute "scale" of an operator for which 0 stands for the default.
std::optional<double> nonzero_scale(Node& node);

/// `total / parts`, which is required to be whole.
Dim share_of(graph::Builder& builder, const Dim& total, const Dim& parts);
/// Turns [batch, length, heads * size] into [batch, heads, length, size], and back.
Expr split_heads(Expr x, const Dim& heads);
Expr merge_heads(Expr x);
/// `fresh` after `past`, if there is one, along the length.
Expr after_past(const std::optional<Expr>& past, Expr fresh);

/// The product of each head of `a` with the head of `b` that its group shares.
Expr matmul_by_groups(Expr a, Expr b);
/// `x * scale`, where the default is one over the root of `head_size`.
Expr scaled(Expr x, std::optional<double> scale, const Dim& head_size);
/// [batch, heads, queries, keys], in float32 for the 16-bit floats. Keys may have fewer heads.
Expr attention_scores(Expr queries, Expr keys, std::optional<double> scale);
/// Squeezes the scores into (-cap, cap). A cap that is not positive leaves them as they are.
Expr soft_capped(Expr scores, double cap);
/// `bias` must broadcast to the scores.
Expr biased(Expr scores, Expr bias);
/// The softmax over the keys.
Expr attention_weights(Expr scores);
/// The weighted sums of the values, in the weights' dtype. Values may have fewer heads.
Expr attend(Expr weights, Expr values);

/// Rotary embedding. `cos` and `sin` are [batch or 1, length, pairs], and turn the first
/// `2 * pairs` elements of each head. A pair is two neighbours, or else `pairs` apart.
Expr rotated(Expr x, Expr cos, Expr sin, bool interleaved);

}  // namespace ingot::onnx
