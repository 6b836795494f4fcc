// What `ingot serve` says of its models and addresses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/server.h"

namespace ingot::cli {

/// A line for each version, and for each model that has failed.
std::vector<std::string> dry_run_report(const server::Server& server);

/// A table of the models, one of the addresses, and a last line that says who can connect.
/// If that is only this machine, it ends with `how_to_open`, in the terms that the user has.
std::vector<std::string> startup_report(const server::Server& server,
                                        const server::ServerOptions& options,
                                        std::string_view how_to_open);

}  // namespace ingot::cli
