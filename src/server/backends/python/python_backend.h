// Triton's `python` backend: a model.py in a worker process for each instance. The two sides speak
// as docs/worker-protocol.md says.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "server/backends/backend.h"
#include "server/backends/python/options.h"

namespace ingot::server {

/// A model class of the worker's own, which runs Hosting::file where a model.py would be imported.
struct BuiltInModel {
  /// "onnxruntime" or "pytorch".
  std::string framework;
  /// For each instance.
  std::int64_t threads = 1;
  /// As in CompileOptions.
  std::map<std::string, std::int64_t> dims;
};

/// What the model's `auto_complete_config` makes of `config_json`, in a worker that then ends;
/// nothing if it has no such method. Both are Triton's JSON. It uses only the setup's parameters
/// and folder, the model's name and version, and of Hosting the file and the interruption.
std::optional<std::string> complete_python_config(const BackendSetup& setup,
                                                  const std::string& config_json,
                                                  const PythonOptions& options,
                                                  const BuiltInModel* built_in = nullptr);

/// A hosted backend, once `initialize` has returned. Its destructor waits for `finalize`.
std::shared_ptr<Backend> load_python_instance(const BackendSetup& setup,
                                              const PythonOptions& options,
                                              const BuiltInModel* built_in = nullptr);

}  // namespace ingot::server
