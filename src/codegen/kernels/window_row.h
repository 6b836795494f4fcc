// The innermost loop of pooling and depthwise convolution.
#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

/// Adds one row of the window to the `totals` of neighbouring pixels, which share their loads.
/// `input` counts columns from the first pixel's first tap, and gives nothing for one to skip.
/// `weight` is called only if the anchor has weights.
void add_window_row(const graph::ChannelwiseAnchor& anchor, const std::vector<Var>& totals,
                    const std::function<std::optional<Expr>(std::int64_t column)>& input,
                    const std::function<Expr(int tap)>& weight);

}  // namespace ingot::codegen
