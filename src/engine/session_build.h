// How a session gets its executable. Each function is thread-safe, borrows its arguments until it
// returns, and logs one line, which says either "compiling" or "loaded".
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ingot/compile.h"

namespace ingot {

/// Everything that a session's executable is made for.
struct SessionRecipe {
  /// An ONNX file, which each call reads anew, or borrowed ONNX bytes.
  std::variant<std::filesystem::path, std::span<const std::byte>> model;
  CompileOptions options;
  /// The executable's outputs, in order: one or more distinct tensors of the main graph. Its inputs
  /// are the model's, whether or not an anchor needs them.
  std::vector<std::string> anchors;
  /// Equal for equal data flows, and never empty. A refusal quotes it, so it should read well, as
  /// in "batches_per_step=2, anchors={y: all}".
  std::string data_flow;
};

/// Takes the executable from the cache or compiles it, as `settings` say. Saved, it is an export.
Executable compile_session(const SessionRecipe& recipe, const CompileSettings& settings);

/// Compiles, and saves the result as `path`. Leaves the cache alone, whatever `settings` say.
Executable export_session(const SessionRecipe& recipe, const std::filesystem::path& path,
                          const CompileSettings& settings);

/// Saves what one of these functions returned, making the folder if need be. Logs nothing.
void save_export(const SessionRecipe& recipe, const Executable& executable,
                 const std::filesystem::path& path);

/// Loads an exported file, with neither the compiler nor the cache. Throws an Error that says what
/// differs, unless the file was made for the same graph, constant weights, data flow and options.
/// Any compiler may have made it. Any target will do for "host", and otherwise only those named.
Executable load_session(const SessionRecipe& recipe, const std::filesystem::path& path,
                        const LoadOptions& options);

}  // namespace ingot
