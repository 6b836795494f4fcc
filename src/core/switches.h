#pragma once

#include <map>
#include <string>

namespace ingot {

/// CompileOptions::options, understood.
struct Switches {
  bool fuse = true;
  /// Whether the free leading axes of all inputs have one size, whatever the model names them.
  bool one_batch_axis = false;
};

/// Throws for an unknown key, or a value other than true, false, 1 or 0 in any letter case.
Switches parse_switches(const std::map<std::string, std::string>& options);

}  // namespace ingot
