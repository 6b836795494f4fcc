#pragma once

#include <string>

#include "graph/memory_plan.h"

namespace ingot::graph {

/// Such as "float32[batch, 10]".
std::string to_string(const Type& type);

/// The IR as text, a node a line. With `plan`, it also says where each tensor lives.
std::string to_string(const Module& module, const MemoryPlan* plan = nullptr);

/// All that a Fused node computes, with its inputs numbered from 0. Kernels that print the same
/// are the same.
std::string kernel_to_string(const Node& node);

}  // namespace ingot::graph
