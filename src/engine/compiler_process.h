#pragma once

#include <filesystem>

#include "engine/file.h"
#include "engine/source.h"
#include "ingot/compile.h"

namespace ingot {

std::filesystem::path compiler_path();

/// Runs ingot-compile, and returns the executable as a file in memory. `options` names real
/// targets. Whatever the child does, the result is a file or an Error.
File run_compiler(const Source& source, const CompileOptions& options,
                  const CompileSettings& settings);

}  // namespace ingot
