#pragma once

#include <string_view>

#include "codegen/kernel_context.h"
#include "graph/memory_plan.h"

namespace ingot::codegen {

/// Defines the ingot_abi_program `name`, and the kernels that it calls. It checks the inputs,
/// computes sizes, lays out the arena and runs the nodes of a lowered model in order. The constants
/// that it reads are added to `weights`.
void emit_program(const Unit& unit, std::string_view name, const graph::Module& module,
                  const graph::MemoryPlan& plan, Weights& weights);

}  // namespace ingot::codegen
