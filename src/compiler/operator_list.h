#pragma once

#include <string>

namespace ingot::compiler {

/// docs/operators.md, from the registry of operators.
std::string list_operators();

}  // namespace ingot::compiler
