// A matrix product with so few columns that a register tile would wait for its loads, or leave
// lanes empty. Each column takes two lanes instead, for two steps of the depth at once.
#pragma once

#include "codegen/kernels/tiling.h"

namespace ingot::codegen {

/// The tile for `columns`, which are one panel, if pairs suit them.
std::optional<Tiling> paired_tiling(const StageContext& context, std::int64_t depth,
                                    std::int64_t columns);

/// The sums of `height` rows, each as whole vectors. `right` is [depth / 2, columns, 2].
Exprs multiply_in_pairs(const Tiling& tiling, int height, const std::function<Ptr(int row)>& left,
                        Ptr right, std::int64_t depth, std::int64_t columns);

}  // namespace ingot::codegen
