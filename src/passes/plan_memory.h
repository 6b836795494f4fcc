#pragma once

#include "core/switches.h"
#include "graph/memory_plan.h"

namespace ingot::passes {

/// Takes a lowered model.
graph::MemoryPlan plan_memory(const graph::Module& module, const Switches& switches);

}  // namespace ingot::passes
