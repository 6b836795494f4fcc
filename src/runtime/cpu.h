// What this processor can run.
#pragma once

#include <string_view>

namespace ingot::runtime {

/// As in ingot_file_variant, such as "x86-64".
const char* host_architecture();
/// The best of the compiler's targets that runs here. Null on an ARMv7 without NEON, for which the
/// compiler and the engine are not built.
const char* host_target();
/// Whether the processor and the system support a feature, named as LLVM names it. False for a
/// name that this runtime does not know.
bool host_has_feature(std::string_view name);

}  // namespace ingot::runtime
