#pragma once

#include <cstdint>
#include <span>

#include "ingot/runtime.h"
#include "runtime/array.h"
#include "runtime/container.h"

/// The main program of the chosen variant of a file. It never changes once open.
struct ingot_executable {
  ingot::runtime::Container file;
  ingot_abi_program program = nullptr;  ///< Null if no variant runs here; `refusal` says why.
  ingot::runtime::Array<char> refusal;
  const void* weights = nullptr;
  std::int32_t threads = 0;

  std::span<const ingot_tensor_spec> inputs;
  std::span<const ingot_tensor_spec> outputs;
  const char* target = nullptr;
  const char* source_digest = nullptr;
  const char* batching_obstacle = nullptr;

  // What `inputs` and `outputs` point into.
  ingot::runtime::Array<ingot_tensor_spec> specs;
  ingot::runtime::Array<std::int64_t> dims;
  ingot::runtime::Array<const char*> dim_names;
};

namespace ingot::runtime {

/// ingot_open for a borrowed descriptor. `name` is for messages. With `allow_foreign`, a file for
/// another processor opens too, and only running it fails.
ingot_status open_descriptor(int descriptor, const char* name, const ingot_open_options* options,
                             bool allow_foreign, ingot_executable** executable);

}  // namespace ingot::runtime
