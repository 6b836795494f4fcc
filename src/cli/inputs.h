#pragma once

#include <string>
#include <vector>

#include "ingot/executable.h"

namespace ingot::cli {

/// Reads every input from an argument of the form NAME=FILE.npy.
std::vector<Tensor> read_inputs(const Executable& executable,
                                const std::vector<std::string>& arguments);

/// The same, but makes up those that no argument names: random floats, and otherwise ones. A free
/// dimension has the size that a given input has there, or else 1.
std::vector<Tensor> read_or_make_inputs(const Executable& executable,
                                        const std::vector<std::string>& arguments);

}  // namespace ingot::cli
