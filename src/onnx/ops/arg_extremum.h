#pragma once

#include "onnx/expr.h"

namespace ingot::onnx {

/// The first or `last` position of the kMin or kMax along `axis`, which stays with extent 1.
/// A NaN wins, as in NumPy. An empty axis gives a position that is out of range.
inline Expr arg_extremum(Expr x, Fn extremum, int axis, bool last) {
  Expr found = equal(x, x.reduce(extremum, {axis}));
  if (is_float(x.dtype())) found = found | is_nan(x);
  const Dim nowhere = last ? Dim(-1) : x.extent(axis);
  return select(found, x.positions(axis), nowhere).reduce(last ? Fn::kMax : Fn::kMin, {axis});
}

}  // namespace ingot::onnx
