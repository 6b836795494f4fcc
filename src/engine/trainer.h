#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ingot/executable.h"
#include "ingot/trainer.h"
#include "ingot/training_options.h"

namespace ingot {

/// A session's run of training: the runtime's trainer, with its weights by name. One thread uses it
/// at a time, except where a method says otherwise.
class Trainer {
 public:
  using Weights = std::map<std::string, Tensor>;

  /// One that is `profiled` runs its stages in turn, so that a profiler sees every kernel.
  Trainer(const TrainingOptions& options, bool profiled);

  // These are safe from any thread, before `start` too.

  [[nodiscard]] std::int64_t steps() const { return steps_; }
  [[nodiscard]] double learning_rate() const { return learning_rate_; }
  void set_learning_rate(double learning_rate) { learning_rate_ = learning_rate; }
  /// Whether anything has been trained, written or loaded since `start`.
  [[nodiscard]] bool has_changed() const { return steps_ > 0 || overwritten_; }

  /// Begins with the file's weights, but for those in `weights`. Changes nothing if it throws.
  void start(const Executable& executable, const Weights& weights);
  [[nodiscard]] bool has_started() const { return handle_ != nullptr; }

  /// Gives the next `step` the learning rate as it is now.
  void fix_learning_rate();
  ingot_status step(std::span<const ingot_input> inputs, std::span<ingot_output> outputs,
                    const ingot_run_options& options);
  [[nodiscard]] const ingot_trainer* handle() const { return handle_.get(); }

  /// The weights and statistics in place, until the next step or load.
  [[nodiscard]] Weights weights();
  /// Copies of the same.
  [[nodiscard]] Weights read();
  /// Checks them all before it writes one.
  void write(const Weights& weights);

  void save(const std::filesystem::path& path);
  void load(const std::filesystem::path& path);

 private:
  using Handle = std::unique_ptr<ingot_trainer, void (*)(ingot_trainer*)>;

  std::uint64_t seed_;
  bool profiled_;
  std::atomic<double> learning_rate_;
  std::atomic<std::int64_t> steps_ = 0;
  std::atomic<bool> overwritten_ = false;
  std::optional<Executable> executable_;
  Handle handle_{nullptr, ingot_trainer_destroy};
};

}  // namespace ingot
