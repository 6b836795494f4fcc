// If and Loop. A region's results are allocated blocks, which are handed on and never copied.
#pragma once

#include "codegen/frame.h"

namespace ingot::codegen {

using EmitRegion = std::function<void(const graph::Graph&)>;

void emit_if(Frame& frame, const graph::Node& node, const EmitRegion& emit_region);
void emit_loop(Frame& frame, const graph::Node& node, const EmitRegion& emit_region);

}  // namespace ingot::codegen
