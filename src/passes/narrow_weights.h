// Products whose weights are 8- or 16-bit integers. Their kernels widen those a slice at a time,
// so the cast in front of them is not folded, and the weights stay as small as the model has them.
#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace ingot::passes {

/// Whether a product's kernel takes `stored` in place of its cast to `used`.
bool widens_weights(DType stored, DType used);

/// Turns `a @ (cast(b) * scale)` into `(a @ cast(b)) * scale`, where a column has one constant
/// scale. NaN and infinity spread as before, but a sum can now overflow that its scale would have
/// shrunk.
void move_scales_after_products(graph::Module& module);

/// The casts that a product's kernel will take over.
std::unordered_set<const graph::Node*> casts_of_weights(const graph::Graph& main);

/// Whether `product` is of int32 operands that are sure to lie in [-255, 255].
bool multiplies_bytes(const graph::Node& product);

}  // namespace ingot::passes
