#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "ingot/compile.h"
#include "ingot/data_flow.h"
#include "ingot/step_io.h"

namespace ingot {

/// How a session is carried out. None of it changes the executable.
struct SessionSettings {
  CompileSettings compile;
  /// If not empty, inference/profile.json in this folder gets the compile report once there is an
  /// executable, and the kernels' times after each step.
  std::filesystem::path profile_dir;
};

/// Streams batches through a model. It stays usable after any failure, and owns no thread between
/// calls. It compiles, loads or runs for one caller at a time: another, or a callback that tries,
/// gets an Error with Code::kUnavailable. Once it is prepared, anyone may ask about it at any time.
class InferenceSession {
 public:
  /// The file is read when the session compiles or loads.
  InferenceSession(const std::filesystem::path& model, DataFlow data_flow,
                   CompileOptions options = {}, SessionSettings settings = {});
  /// Copies the ONNX bytes.
  InferenceSession(std::span<const std::byte> model, DataFlow data_flow,
                   CompileOptions options = {}, SessionSettings settings = {});
  InferenceSession(InferenceSession&&) noexcept;
  InferenceSession& operator=(InferenceSession&&) noexcept;
  ~InferenceSession();

  /// Compiles or takes from the cache, unless the session has an executable.
  void prepare();
  /// Saves the executable, and makes the folder if need be. A session that has none compiles one
  /// and keeps it, leaving the cache alone.
  void compile_and_export(const std::filesystem::path& path);
  /// Takes an exported file in place of compiling, leaving the cache alone. One that was made for
  /// another graph, other constant weights, data flow or options is refused with what differs.
  void load_executable(const std::filesystem::path& path);
  /// True when the session has an executable and no compilation took place.
  [[nodiscard]] bool from_cache() const;

  // These prepare if need be.

  /// The compile report, as JSON.
  [[nodiscard]] std::string report();
  /// Zeroed arrays for StepIO::anchors. Throws if an anchor has a free dimension.
  [[nodiscard]] std::map<std::string, Tensor> init_anchor_arrays();
  /// Runs one step. `poll` is called on this thread, about fifty times a second if the kernels and
  /// callbacks are short enough. Throwing from it stops the step.
  void run(const StepIO& io, const std::function<void()>& poll = {});
  void run(const StepIOCallback& io, const std::function<void()>& poll = {});

 private:
  class State;

  std::unique_ptr<State> state_;
};

}  // namespace ingot
