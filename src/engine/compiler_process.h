#pragma once

#include <filesystem>

#include "core/compile_protocol.h"
#include "engine/file.h"
#include "engine/source.h"
#include "ingot/compile.h"

namespace ingot {

std::filesystem::path compiler_path();

/// Runs ingot-compile, and returns the executable as a file in memory. Of `request` it takes the
/// options, which name real targets, the anchors and the session record. A child that dies from a
/// signal is started once more. Whatever it does, the result is a file or an Error.
File run_compiler(const Source& source, CompileRequest request, const CompileSettings& settings);

}  // namespace ingot
