#pragma once

#include "engine/file.h"
#include "ingot/executable.h"

namespace ingot {

struct ExecutableOpener {
  /// Executable::load for a file that is already open, and need not stay so.
  static Executable open(const File& file, const LoadOptions& options, bool from_cache);
};

}  // namespace ingot
