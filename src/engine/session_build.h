// How a session gets its executable, besides find_or_compile. Each function borrows its arguments
// until it returns, and logs one line, which says either "compiling" or "loaded".
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ingot/compile.h"
#include "ingot/training_options.h"

namespace ingot {

class OpenModel;

/// Everything that a session's executable is made for.
struct SessionRecipe {
  /// An ONNX file, which each OpenModel reads anew, or borrowed ONNX bytes.
  using Model = std::variant<std::filesystem::path, std::span<const std::byte>>;

  Model model;
  CompileOptions options;
  /// The executable's outputs, in order: distinct tensors of the main graph, of which only training
  /// may have none. Its inputs are the model's, whether or not an anchor needs them.
  std::vector<std::string> anchors;
  /// Equal for equal data flows, and never empty. A refusal quotes it, so it should read well, as
  /// in "batches_per_step=2, anchors={y: all}".
  std::string data_flow;
  /// Its learning rate and seed do not shape the executable.
  std::optional<TrainingOptions> training;
};

struct SessionBuild {
  Executable executable;
  /// The model's trainable weights and statistics, where the executable has other values for them.
  std::map<std::string, Tensor> weights;
};

/// Compiles, and saves the result as `path`. Leaves the cache alone, whatever `settings` say.
Executable export_session(const SessionRecipe& recipe, OpenModel& model,
                          const std::filesystem::path& path, const CompileSettings& settings);

/// Saves a session's executable, making the folder if need be. Logs nothing.
void save_export(const SessionRecipe& recipe, const Executable& executable,
                 const std::filesystem::path& path);

/// Loads an exported file, with neither the compiler nor the cache. Throws an Error that says what
/// differs, unless the file was made for the same graph, constant weights, data flow and options.
/// The values of trainable weights and statistics may differ, and so may the learning rate and
/// seed. Any compiler may have made it. Any target will do for "host", and otherwise only those
/// named.
SessionBuild load_session(const SessionRecipe& recipe, OpenModel& model,
                          const std::filesystem::path& path, const LoadOptions& options);

/// Throws "cannot <action> '<path>'" if that is the recipe's model. Logs nothing.
void check_not_the_model(const SessionRecipe& recipe, const std::filesystem::path& path,
                         std::string_view action);

}  // namespace ingot
