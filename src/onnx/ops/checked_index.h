// A check of positions that come from data.
#pragma once

#include "onnx/expr.h"

namespace ingot::onnx {

/// `indices` as int64. One outside [0, count) fails the call, a negative one as if it were `count`.
/// Unlike a Require, this looks at each element on its own, so rows stay independent.
inline Expr checked_index(Expr indices, const Dim& count) {
  const Expr wide = indices.cast(DType::kInt64);
  return Expr(wide.builder(), wide.builder().iota(count)).take(0, select(wide < 0, count, wide));
}

}  // namespace ingot::onnx
