#pragma once

#include <map>
#include <string>

namespace ingot {

/// CompileOptions::options, understood.
struct Switches {
  bool fuse = true;
};

/// Throws for an unknown key, or a value other than true, false, 1 or 0 in any letter case.
Switches parse_switches(const std::map<std::string, std::string>& options);

}  // namespace ingot
