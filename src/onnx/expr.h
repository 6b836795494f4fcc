// The names of graph/notation.h, as the operators use them.
#pragma once

#include "graph/notation.h"

namespace ingot::onnx {

using graph::Dim;
using graph::Dims;
using graph::Fn;
using graph::notation::Axes;
using graph::notation::axis_range;
using graph::notation::concat;
using graph::notation::Expr;
using graph::notation::joined;
using graph::notation::Operand;
using graph::notation::values_of;

}  // namespace ingot::onnx
