// The subcommands of `ingot`, once their flags are parsed. Results go to stdout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ingot/executable.h"

namespace ingot::cli {

/// `inputs` are of the form NAME=FILE.npy. An empty `folder` writes no files.
void run(const Executable& executable, const std::vector<std::string>& inputs,
         const std::string& folder);

void inspect(const Executable& executable, bool as_json);

/// Makes up the inputs that are not given. `threads` is the executable's limit, or 0.
void bench(const Executable& executable, const std::vector<std::string>& inputs, int threads,
           bool as_json);

enum class ProfileFormat : std::uint8_t { kTable, kTrace, kPage };

/// Takes `inputs` and `threads` as bench does. Prints a table; writes the others to `output`.
void profile(const Executable& executable, const std::filesystem::path& model,
             const std::vector<std::string>& inputs, int threads, ProfileFormat format,
             const std::string& output);

void list_targets(bool as_json);

/// Both work on the cache that the environment names.
void list_cache();
void clear_cache();

}  // namespace ingot::cli
