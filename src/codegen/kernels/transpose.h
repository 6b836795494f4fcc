#pragma once

#include "codegen/kernel_context.h"

namespace ingot::codegen {

/// Emits an elementwise stage that reads along one axis and stores along another, by transposing
/// tiles in registers. Returns false, and emits nothing, for any other stage.
bool emit_if_transposition(StageContext& context);

/// Whether every load is consecutive or still along `axis`.
bool needs_no_gather(const graph::Body& body, std::size_t axis);

/// The first lane of each vector in turn, then the second of each, and so on. With as many vectors
/// as lanes, that is their transposition.
Exprs interleaved(const Exprs& vectors, int lanes);

}  // namespace ingot::codegen
