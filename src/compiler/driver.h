#pragma once

#include <functional>

#include "core/compile_protocol.h"

namespace ingot::compiler {

/// Does all that `request` asks, from reading the model to writing the executable.
void compile(const CompileRequest& request, const std::function<void(CompileProgress)>& progress);

}  // namespace ingot::compiler
