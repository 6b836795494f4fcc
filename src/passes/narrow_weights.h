// Products whose weights are 8- or 16-bit integers. Their kernels widen those a slice at a time,
// so the cast in front of them is not folded, and the weights stay as small as the model has them.
#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace ingot::passes {

/// Whether a product's kernel takes `stored` in place of its cast to `used`.
bool widens_weights(DType stored, DType used);

/// Whether the dot-product instructions can take numbers of `dtype`.
inline bool fits_int16(DType dtype) {
  return dtype == DType::kUInt8 || dtype == DType::kInt8 || dtype == DType::kInt16;
}

/// Whether `value` is the result of `fn`.
bool applies(graph::Fn fn, const graph::Value* value);

/// Whether `value` is a view or a reshape.
bool rearranges(const graph::Value* value);

/// The narrow integers that `value` is the cast of, or null.
graph::Value* before_widening(const graph::Value* value);

bool is_depthwise(const graph::Node& conv);

/// The casts that a product's kernel will take over.
std::unordered_set<const graph::Node*> casts_of_weights(const graph::Graph& main);

}  // namespace ingot::passes
