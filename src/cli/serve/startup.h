// The steps of a start that `ingot serve` shares with a server inside another program.
#pragma once

#include <string_view>

#include "cli/serve/flags.h"

namespace ingot::cli {

/// Applies the log's flags, which are the whole process's, and warns of the flags without effect.
void set_up_log(const ServeCall& call);

/// Compiles the file if need be, and serves it.
void add_file(server::ModelManager& manager, const ModelFile& file, const CompileFlags& flags);

/// Throws if a model has failed to load. The message ends with `cure`.
void require_all_models(const server::Server& server, std::string_view cure);
/// The same, unless --exit-on-error is false.
void apply_exit_on_error(const server::Server& server, const ServeCall& call);

/// Writes the byte of --ready-fd, and closes the descriptor.
void report_readiness(int descriptor);

}  // namespace ingot::cli
