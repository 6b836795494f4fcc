#pragma once

#include <map>
#include <string>

#include "server/backends/backend.h"

namespace ingot::cli {

/// `ingot serve`, with `backends` besides those that are built in. Returns the exit status.
int serve(int argc, char** argv, const std::map<std::string, server::BackendLoader>& backends = {});

}  // namespace ingot::cli
