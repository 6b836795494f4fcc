#pragma once

#include <chrono>
#include <filesystem>
#include <string_view>

#include "server/backends/backend.h"
#include "server/backends/python/options.h"

namespace ingot::server {

/// How one model's workers are run: the server's options, as the model's parameters amend them.
struct WorkerSettings {
  PythonOptions options;
  /// Empty for the server's own.
  std::filesystem::path environment;
  /// Where a running worker listens; empty if the server starts one.
  std::filesystem::path socket;
};

/// Removes the parameters that it reads, and throws if one is wrong.
WorkerSettings take_settings(const BackendSetup& setup, const PythonOptions& options);

/// A time limit such as "30" or "0.5", in seconds. Throws an Error that names `what`.
std::chrono::milliseconds parse_time_limit(std::string_view what, std::string_view text);

}  // namespace ingot::server
