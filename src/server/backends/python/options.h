#pragma once

#include <chrono>
#include <filesystem>

namespace ingot::server {

/// How model.py files are run, where their configurations do not say.
struct PythonOptions {
  /// Empty for the one that Ingot is installed in.
  std::filesystem::path interpreter;
  /// How long one call of `execute` may take before its worker is killed; 0 for ever.
  std::chrono::milliseconds execute_timeout{};
  /// The same for starting, `initialize` included.
  std::chrono::milliseconds start_timeout{};
  /// The same for `finalize`.
  std::chrono::milliseconds finalize_timeout = std::chrono::seconds(30);
};

}  // namespace ingot::server
