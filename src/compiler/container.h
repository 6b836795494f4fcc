#pragma once

#include <filesystem>

#include "compiler/contents.h"

namespace ingot::compiler {

/// Writes the format of ingot/format.h. Equal contents give equal bytes.
void write_container(const std::filesystem::path& path, const Contents& contents);

}  // namespace ingot::compiler
