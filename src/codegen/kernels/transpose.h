#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

/// Emits an elementwise stage that reads along one axis and stores along another, by transposing
/// tiles in registers. Returns false, and emits nothing, for any other stage.
bool emit_if_transposition(StageContext& context);

}  // namespace ingot::codegen
