#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

/// 1 for the sizes at which try_winograd tries the method on `stage`, and 0 for the others.
Dim winograd_applies(const graph::Stage& stage);

/// Computes a 3x3 convolution with a quarter of the multiplications, where that pays. Returns
/// whether it did, which is a constant false if the convolution never suits.
///
/// The method mixes a whole patch, so one NaN or infinity would spoil outputs that do not depend on
/// it. It therefore also returns false if it met one, and the caller starts again.
Expr try_winograd(StageContext& context, const graph::ConvAnchor& anchor);

}  // namespace ingot::codegen
