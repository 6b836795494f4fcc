#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "server/repository/loader.h"

namespace ingot {

/// One version of a model, as a program gives it to its server.
struct NewModel {
  std::string name;
  std::int64_t version = 1;
  /// As AddedModel's.
  std::optional<std::string> config_json;
  /// An .onnx or .ingot file, ONNX bytes, an executable, or a hosted backend.
  std::variant<std::filesystem::path, std::vector<std::byte>, Executable, server::BackendLoader>
      source;
  /// For ONNX, over the server's own.
  CompileOptions compile_options;
};

/// Throws unless the name and the version can be in a URL and in a repository.
void check_identity(const NewModel& model);

/// Compiles the model if need be. Nothing that becomes of the caller's files can reach the result,
/// unless it falls back and has external data.
server::AddedModel prepare(NewModel model, const server::LoaderOptions& options);

}  // namespace ingot
