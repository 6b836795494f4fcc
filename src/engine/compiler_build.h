#pragma once

#include <string>

namespace ingot {

/// A digest that differs whenever the code of ingot-compile does, or of the LLVM that it would
/// load. The compiler is not started. Thread-safe.
std::string compiler_build();

}  // namespace ingot
