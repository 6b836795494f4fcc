#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

/// Emits a convolution whose groups are too narrow for a matrix product as it would a depthwise
/// one, with several groups in a vector. Returns false, and emits nothing, for any other
/// convolution.
bool emit_if_groups_are_narrow(StageContext& context, const graph::ConvAnchor& anchor);

}  // namespace ingot::codegen
