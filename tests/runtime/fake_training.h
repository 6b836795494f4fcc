// A training file whose programs are functions of the test, and a trainer on it.
//
// Stage s multiplies "x", float32[batch], by the first element of its weight "w<s>". The anchor
// "loss" is the sum of the result, and the anchor "random" repeats the random state. Each element
// of a weight gets the gradient of the first. "w1" is float64. The statistic "mean" becomes
// mean / 2 + x[0], and the optimiser's "count" adds up the numbers of the steps.
#pragma once

#include <array>
#include <functional>
#include <optional>

#include "fake_file.h"
#include "ingot/trainer.h"

namespace ingot::runtime {

/// Too long for one thread's piece of a sum, and no multiple of a vector.
constexpr std::int64_t kWeightLength = 20'001;

struct FakeTrainingFile : FakeFile {
  /// The state is the weights, which start at 1, 2, 3, ..., then "mean" and "count".
  FakeTrainingFile(std::uint32_t stages, std::uint32_t accumulation_factor);

  /// The position of a program's last tensor with this role and index.
  [[nodiscard]] std::size_t find(std::size_t program, ingot_role role, std::uint32_t index) const;
};

/// What a program's hook is told.
struct Visit {
  ingot_abi_call* call;
  std::string program;
  std::size_t stage;
  std::size_t micro_batch;  ///< In this step.
  const void* kept;         ///< In a stage's backward pass, the stash from its forward one.
};

class FakeTraining {
 public:
  FakeTraining(std::uint32_t stages, std::uint32_t accumulation_factor,
               const ingot_trainer_options& settings = {sizeof settings, 0.25, 7})
      : FakeTraining(FakeTrainingFile(stages, accumulation_factor), settings) {}
  explicit FakeTraining(FakeTrainingFile made,
                        const ingot_trainer_options& settings = {sizeof settings, 0.25, 7});
  ~FakeTraining();

  // These return the message, or "" for success.
  std::string step();
  std::string save(const std::string& path);
  std::string load(const std::string& path);

  /// The loss of micro-batch 0, on the trainer's weights or else the file's.
  float evaluate(bool trained);
  /// The last element of each state tensor.
  [[nodiscard]] std::vector<double> state() const;
  /// All that a checkpoint would hold.
  [[nodiscard]] std::string snapshot() const;
  [[nodiscard]] float loss(std::size_t micro_batch) const;
  [[nodiscard]] std::array<std::uint64_t, 2> random(std::size_t micro_batch) const;

  const FakeTrainingFile file;
  const Opened opened;
  ingot_trainer* trainer = nullptr;
  /// Micro-batch m starts as m + 1 elements of 1 / 8.
  std::vector<std::vector<float>> x;
  std::vector<ingot_output> outputs;
  ingot_run_options options = {.size = sizeof options};
  ingot_status status = INGOT_OK;
  /// Runs inside each program's one kernel, and may fail the call.
  std::function<void(const Visit&)> hook;

 private:
  std::string outcome(ingot_status result);
  void free_outputs();

  std::vector<void*> owned_;
};

}  // namespace ingot::runtime
