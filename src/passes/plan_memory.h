#pragma once

#include "graph/memory_plan.h"

namespace ingot::passes {

/// Takes a lowered model.
graph::MemoryPlan plan_memory(const graph::Module& module);

}  // namespace ingot::passes
