#pragma once

#include "onnx/expr.h"

namespace ingot::onnx {

/// [m, n], between the rows of `a` [m, k] and those of `b` [n, k]. It sums squared differences,
/// since the quicker form with a matrix product cancels for points that are far from the origin.
inline Expr squared_distances(Expr a, Expr b) {
  const Dim& k = b.extent(1);
  const Expr differences = a.expect_shape({a.extent(0), k}).reshape({a.extent(0), 1, k}) - b;
  return (differences * differences).sum({2}).squeeze({2});
}

}  // namespace ingot::onnx
