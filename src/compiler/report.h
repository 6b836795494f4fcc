#pragma once

#include <span>
#include <string>

#include "codegen/generate.h"

namespace ingot::compiler {

/// The compile report, as JSON. Kernels are numbered in the order of for_each_node.
std::string make_report(const graph::Module& module, const graph::MemoryPlan& plan,
                        std::span<const codegen::Variant> variants, const Switches& switches);

}  // namespace ingot::compiler
