// Triton's logging extension, over the process's log. Thread-safe.
#pragma once

#include <filesystem>

#include "server/request.h"

namespace ingot::server {

/// Applies all of `changes` or throws, and returns the settings as they then are: log_info,
/// log_warning and log_error (booleans), log_verbose_level (unsigned), log_format ("default",
/// "ISO8601" or "json") and the read-only log_file.
Parameters update_log_settings(const Parameters& changes);

/// Appends the log to `path` instead of writing it to stderr.
void log_to_file(const std::filesystem::path& path);

}  // namespace ingot::server
