#pragma once

#include <string_view>

#include "codegen/generate.h"

namespace ingot::codegen {

/// Links one object file with lld. Throws if it needs anything from outside, such as a helper that
/// LLVM calls for an operation that the target lacks.
Image link(std::string_view object, std::span<const std::string> entries);

}  // namespace ingot::codegen
