#pragma once

#include <string>

#include "compiler/contents.h"

namespace ingot::compiler {

/// The compile report, as JSON. Kernels are numbered in the order of for_each_node.
std::string make_report(const Contents& contents, const Switches& switches);

}  // namespace ingot::compiler
