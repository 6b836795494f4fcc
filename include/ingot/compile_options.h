#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ingot/tensor.h"

namespace ingot {

/// Everything, besides the model, that shapes an executable.
struct CompileOptions {
  /// One variant each. "host" is the best target that this machine runs.
  std::vector<std::string> targets = {"host"};
  /// Fixes free dimensions, by name.
  std::map<std::string, std::int64_t> dims;
  /// Gives inputs their shapes; -1 leaves an axis as the model declares it.
  std::map<std::string, Shape> shapes;
  /// Turns inputs into constants. A value is converted to the input's dtype: a float may round to
  /// a narrower float, and any other loss is an error.
  std::map<std::string, Tensor> constants;
  /// Switches of the compiler, such as {"fuse", "false"}. An unknown key is an error.
  std::map<std::string, std::string> options;
};

}  // namespace ingot
