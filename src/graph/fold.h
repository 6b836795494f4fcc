// What can be known of values before the model runs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/scalar.h"

namespace ingot::graph {

/// A tensor with at most this many elements may be a shape, and is folded as soon as it is built.
inline constexpr std::int64_t kSmallTensor = 256;

/// The tensor that `value` always is, if that is known.
const Tensor* known_tensor(const Value* value);
/// The elements of a small integer or bool tensor, if they are known as Dims.
std::optional<Dims> known_dims(const Value* value);
/// The number that every element of `value` is, if that is known.
std::optional<double> known_splat(const Value* value);
std::optional<Scalar> known_splat_scalar(const Value* value);

/// The number of elements, if it is constant.
std::optional<std::int64_t> known_count(const Type& type);

/// The Constant or DimValues that `op` would output, if the inputs tell.
std::optional<Op> fold(const Op& op, std::span<Value* const> inputs, const Type& type);

}  // namespace ingot::graph
