// For operators that walk along an axis.
#pragma once

#include <functional>
#include <vector>

#include "onnx/expr.h"

namespace ingot::onnx {

/// The view of `x` at one position of `axis`, without that axis. The caller keeps it inside.
Expr at_position(Expr x, int axis, const Dim& position);
/// The view of `x` in which axis `from` has become axis `to`.
Expr move_axis(Expr x, int from, int to);
/// A vector of lengths as int64. The call fails if one is outside [0, `limit`], which is checked
/// for each alone, so that rows stay independent.
Expr checked_lengths(Expr lengths, const Dim& limit);

/// Builds one iteration with `into`, to which `state` belongs. A value from outside the loop must
/// be wrapped for `into` before it is computed with. Gives the next state, then what to collect.
using Step = std::function<std::vector<Expr>(graph::Builder& into, const Dim& iteration,
                                             const std::vector<Expr>& state)>;
/// Runs `step` so many times. Gives the last state, then each collected value with a leading axis
/// of extent `count`.
std::vector<Expr> iterate(graph::Builder& builder, const Dim& count, const std::vector<Expr>& state,
                          const Step& step);

}  // namespace ingot::onnx
