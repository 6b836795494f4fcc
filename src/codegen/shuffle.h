// The part of the kernel language that moves lanes between vectors.
#pragma once

#include "codegen/lang.h"

namespace ingot::codegen {

// Both take as many vectors as each has lanes, which is a power of two.
Exprs transposed(Exprs rows);
/// Lane i is the sum of the lanes of vector i.
Expr sum_of_each(Exprs rows);

}  // namespace ingot::codegen
