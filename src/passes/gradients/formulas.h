// What several rules have in common.
#pragma once

#include <vector>

#include "graph/notation.h"

namespace ingot::passes::gradients {

using graph::Dim;
using graph::Dims;
using graph::Fn;
using namespace graph::notation;

/// `gradient` times `slope`, but 0 wherever the gradient is, even if the slope is not finite. So
/// nothing comes of an element that a later select, mask or index left out.
Expr chained(Expr gradient, Expr slope);

/// `x` from `start` on along `axis`, among zeros up to `extent`. What lies beyond is dropped.
Expr placed(Expr x, int axis, const Dim& start, const Dim& extent);

/// `x` with `step - 1` zeros after each element along `axis`.
Expr spread(Expr x, int axis, std::int64_t step);

/// `x` with `axis` replaced by axes of the given extents.
Expr split_axis(Expr x, int axis, const Dims& extents);

/// matmul(a, b), for a depth that may be a whole batch. If the result is too small to share between
/// threads, the depth is cut into parts, whose number does not depend on how many threads there
/// are.
Expr deep_product(Expr a, Expr b);

Expr iota(graph::Builder& builder, const Dim& count);
Expr gather(Expr data, Axes axes, const std::vector<Expr>& indices, Dims shape);
Expr scatter(Expr data, graph::Scatter how, Expr updates, const std::vector<Expr>& indices);

/// Whether `x` is the `extremum` of the kind `fn`. If that is NaN all are, so that it shows in the
/// gradients.
Expr attains(Expr x, Fn fn, Expr extremum);

/// 1 for a zero, and otherwise `x`.
inline Expr without_zeros(Expr x) { return select(equal(x, 0), 1, x); }

/// The product of all factors but `x`, given that of the nonzero ones and the number of zeros.
Expr other_factors(Expr x, Expr nonzero_product, Expr zeros);

}  // namespace ingot::passes::gradients
