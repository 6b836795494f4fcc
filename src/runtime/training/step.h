#pragma once

#include <cstddef>
#include <span>

#include "runtime/executable.h"
#include "runtime/training/state.h"
#include "runtime/workspace.h"

namespace ingot::runtime {

/// What steps work in, kept so that a warm one allocates nothing. No value outlasts a step.
struct StepMemory {
  /// Of one thread.
  struct Stage {
    ~Stage() {
      if (workspace != nullptr) workspace->give_back();
    }

    Workspace* workspace = nullptr;
    Array<ingot_output> outputs;
  };

  struct StashSlot {
    Buffer elements;
    std::int64_t length = 0;
  };

  /// One of the caller's outputs.
  struct Anchor {
    bool came_empty = false;
    /// Holds what another thread computes, until the caller's can ask where that should go.
    Buffer waiting;
  };

  /// Does nothing once it has succeeded. False when memory runs out.
  [[nodiscard]] bool prepare(const TrainingPlan& plan);

  bool prepared = false;
  // Laid out as the state's weights and statistics are.
  Buffer sums;
  Buffer scratch;  ///< For later micro-batches' gradients, and every other one's statistics.
  Array<Array<StashSlot>> stashes;
  Array<Stage> stages;
  Array<Anchor> anchors;
};

/// One call of ingot_trainer_step: gives each program its tensors, and leaves the order to others.
/// It borrows its arguments, which have been checked, and changes the state only in commit().
class Step {
 public:
  /// With `overlapped`, each stage's passes run on a thread of its own, and the first stage's on
  /// the caller's. Otherwise the caller's runs them all, one micro-batch after another.
  Step(const ingot_executable& executable, TrainingState& state, StepMemory& memory,
       const ingot_input* inputs, ingot_output* outputs, const ingot_run_options& options,
       bool overlapped);

  [[nodiscard]] const TrainingPlan& plan() const { return plan_; }

  /// Each pass takes the micro-batches in order, with add_gradients() after each.
  ingot_status run_pass(std::size_t pass, std::size_t micro_batch, int threads);
  void add_gradients(std::size_t pass, std::size_t micro_batch, int threads) const;

  // The rest is for the caller's thread.

  /// Tells the profiler, if there is one.
  void mark(std::intptr_t kernel, std::intptr_t finished) const;
  /// After every pass: runs "update", and makes its results the state.
  ingot_status commit(int threads);
  /// After a failure: leaves the caller nothing new to free.
  void abandon();

 private:
  class ProgramCall;

  [[nodiscard]] std::byte* sum(const StateTensor& weight) const {
    return memory_.sums.data() + weight.offset;
  }
  [[nodiscard]] std::byte* scratch(const StateTensor& tensor) const {
    return memory_.scratch.data() + tensor.offset;
  }
  void* supply_anchor(std::size_t index);
  ingot_status deliver_anchors();
  [[nodiscard]] ingot_status check_statistics() const;
  [[nodiscard, gnu::cold]] ingot_status refuse_gradients() const;

  const ingot_executable& executable_;
  const TrainingPlan& plan_;
  TrainingState& state_;
  StepMemory& memory_;
  const ingot_input* inputs_;
  ingot_output* outputs_;
  const ingot_run_options& options_;
  const bool overlapped_;
  const std::int64_t number_;
  double norm_ = 0;
};

/// Returns `status`, and makes this thread's message name the micro-batch if there are several.
ingot_status in_micro_batch(ingot_status status, const TrainingPlan& plan, std::size_t micro_batch);

}  // namespace ingot::runtime
