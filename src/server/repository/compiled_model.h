#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <variant>

#include "ingot/executable.h"
#include "server/backends/backend.h"
#include "server/config/config.h"
#include "server/repository/loader.h"

namespace ingot::server {

struct CompiledModel {
  std::shared_ptr<Backend> backend;
  /// Why its requests cannot be joined; empty if they can.
  std::string obstacle;
};

/// Compiles an ONNX model for the shapes in `config`, or loads an .ingot file. Completes `config`
/// from it, and throws if they disagree. A model that is refused leaves `config` as it was.
std::variant<CompiledModel, RefusedModel> open_compiled_model(const std::filesystem::path& path,
                                                              const LoaderOptions& options,
                                                              Config& config);

/// The same for an executable that has no configuration. Clients see its tensors as they are.
CompiledModel adopt_executable(const Executable& executable, const LoaderOptions& options,
                               Config& config);

}  // namespace ingot::server
