// Which Python runs a worker, and with which variables.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "server/backends/python/process_group.h"

namespace ingot::server {

struct Environment {
  /// Starts a worker.
  Command command;
  /// Keeps the files of one that was packed. May be null.
  std::shared_ptr<const void> files;
};

/// `interpreter`, or if that is empty the one that Ingot is installed in, with this process's
/// variables. Throws if there is none.
Environment server_environment(const std::filesystem::path& interpreter);

/// The virtual or conda environment in a folder or an archive. Throws if it is neither.
Environment model_environment(const std::filesystem::path& path,
                              const std::function<void()>& check_interruption);

}  // namespace ingot::server
