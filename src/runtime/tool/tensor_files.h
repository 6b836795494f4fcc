// How `ingot` and `ingot-run` tie a model's tensors to .npy files.
#pragma once

#include <span>

#include "ingot/runtime.h"
#include "runtime/array.h"
#include "runtime/tool/npy.h"

namespace ingot::runtime {

/// Reads arguments of the form NAME=FILE into an array for each spec; one that no argument names
/// keeps the dtype 0. `role` is "input" or "output", and only an output may be kUnicode.
ingot_status read_named_files(std::span<const char* const> arguments,
                              std::span<const ingot_tensor_spec> specs, const char* role,
                              Array<NpyArray>& arrays);

/// The same, but each spec must be named.
ingot_status read_inputs(std::span<const char* const> arguments,
                         std::span<const ingot_tensor_spec> specs, Array<NpyArray>& arrays);

/// Writes <folder>/<name>.npy, making the folder if need be. In the name, '/', '%' and control
/// characters become %XX, so that no file leaves the folder and no two share a name.
ingot_status write_output(const char* folder, const char* name, const ingot_input& tensor);

}  // namespace ingot::runtime
