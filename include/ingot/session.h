#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ingot/compile.h"
#include "ingot/data_flow.h"
#include "ingot/step_io.h"
#include "ingot/training_options.h"

namespace ingot {

/// How a session is carried out. None of it changes the executable.
struct SessionSettings {
  CompileSettings compile;
  /// If not empty, inference/profile.json or training/profile.json in this folder gets the compile
  /// report once there is an executable, and the kernels' times after each step.
  std::filesystem::path profile_dir;
};

class SessionState;

/// What both kinds of session do. One stays usable after any failure. It compiles, loads or runs
/// for one caller at a time: another, or a callback that tries, gets an Error with
/// Code::kUnavailable. Once it is prepared, anyone may ask about its executable at any time.
class Session {
 public:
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

 protected:
  explicit Session(std::unique_ptr<SessionState> state);
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  [[nodiscard]] SessionState& state() const { return *state_; }

 private:
  std::unique_ptr<SessionState> state_;
};

/// Streams batches through a model. It owns no thread between calls.
class InferenceSession : public Session {
 public:
  /// The file is read when the session compiles or loads.
  InferenceSession(const std::filesystem::path& model, DataFlow data_flow,
                   CompileOptions options = {}, SessionSettings settings = {});
  /// Copies the ONNX bytes.
  InferenceSession(std::span<const std::byte> model, DataFlow data_flow,
                   CompileOptions options = {}, SessionSettings settings = {});
};

/// Trains a model. Each batch of a step is one update, made of `accumulation_factor` micro-batches,
/// and a failure keeps the last whole update.
///
/// An exported file holds the weights that it was compiled with, never trained ones. Loading takes
/// the weights of this session's own model, and is refused once they have changed.
class TrainingSession : public Session {
 public:
  enum class Program : std::uint8_t {
    kTrain,
    kForward,  ///< Evaluates each micro-batch on the live weights, and changes nothing.
  };

  /// The file is read when the session compiles or loads.
  TrainingSession(const std::filesystem::path& model, DataFlow data_flow, TrainingOptions training,
                  CompileOptions options = {}, SessionSettings settings = {});
  /// Copies the ONNX bytes.
  TrainingSession(std::span<const std::byte> model, DataFlow data_flow, TrainingOptions training,
                  CompileOptions options = {}, SessionSettings settings = {});

  // Anyone may call these three at any time, a callback too.

  /// The number of updates so far.
  [[nodiscard]] std::int64_t steps() const;
  [[nodiscard]] double learning_rate() const;
  /// For the updates that have not begun.
  void set_learning_rate(double learning_rate);

  // These prepare if need be, and are for one caller at a time.

  using Session::run;
  void run(const StepIO& io, Program program, const std::function<void()>& poll = {});
  void run(const StepIOCallback& io, Program program, const std::function<void()>& poll = {});

  /// Copies of the trainable weights and of the batch normalisations' statistics.
  [[nodiscard]] std::map<std::string, Tensor> read_weights();
  /// Takes any of those, and checks them all before it writes one. The optimiser's state stays.
  void write_weights(const std::map<std::string, Tensor>& weights);

  /// Atomically writes all that a run needs to resume exactly, and makes the folder if need be.
  void save_checkpoint(const std::filesystem::path& path);
  /// Refuses another model's, and then changes nothing.
  void load_checkpoint(const std::filesystem::path& path);

  /// Atomically writes ONNX for inference, with the live weights and only what `outputs` need, and
  /// makes the folder if need be. By default they are the model's outputs other than the loss.
  void save_model(const std::filesystem::path& path,
                  const std::optional<std::vector<std::string>>& outputs = {});
};

}  // namespace ingot
