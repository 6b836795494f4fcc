// The order in which a step's passes run.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/status.h"
#include "runtime/training/step.h"

namespace ingot::runtime {

/// Takes each micro-batch through every pass, on this thread and the pool.
ingot_status run_in_turn(Step& step, int threads);

/// Overlaps the stages. The caller's thread runs the first, and each other has a thread that starts
/// with the first step, sleeps between steps and ends with the pipeline. They cannot be the pool's,
/// which never block. For one caller at a time, whose steps are all of one plan.
///
/// Stage s of S goes forward with up to S - s micro-batches, and from then on takes one backward
/// for each that it takes forward. That is what bounds the stashes.
class Pipeline {
 public:
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// Needs at least two stages, micro-batches and `threads`, which is the most that compute at
  /// once. It fails as run_in_turn would: with the first micro-batch that fails.
  ingot_status run(Step& step, int threads);

 private:
  /// Wakes the threads that wait for something to change.
  class Bell {
   public:
    void ring();
    /// Returns once `condition` holds, the bell rings or, if `briefly`, some 20 ms have passed.
    template <typename Condition>
    bool wait(const Condition& condition, bool briefly);

   private:
    std::atomic<std::uint32_t> rings_ = 0;
    std::atomic<std::uint32_t> sleepers_ = 0;
  };

  enum class Order : std::uint8_t { kRest, kWork, kEnd };

  struct Stage {
    Pipeline* pipeline = nullptr;
    pthread_t thread{};
    bool has_thread = false;
    std::atomic<Order> order = Order::kRest;
    Bell bell;

    // Its earliest failure in this step.
    std::size_t failed_micro_batch = 0;
    ingot_status status = INGOT_OK;
    Text message;
  };

  ingot_status start_threads(const TrainingPlan& plan);
  void serve(Stage& stage);
  void run_stage(std::size_t index);
  void perform(std::size_t pass, std::size_t micro_batch);
  void record_failure(Stage& stage, std::size_t micro_batch, ingot_status status);
  [[nodiscard]] int share_of(std::size_t stage) const;
  bool take_processor();
  template <typename Condition>
  void wait(std::size_t stage, Bell& bell, const Condition& condition);

  Array<Stage> stages_;
  unsigned generation_ = 0;  ///< Of the process that started the threads.

  // Of the step that is running.
  Step* step_ = nullptr;
  int threads_ = 0;
  std::uintptr_t float_mode_ = 0;
  Array<std::atomic<std::size_t>> completed_;  ///< By each pass, in micro-batches.
  /// Micro-batches from this one on are skipped: it is the first to have failed, or past the last.
  std::atomic<std::size_t> end_ = 0;
  std::atomic<int> free_processors_ = 0;
  Bell processor_freed_;
};

}  // namespace ingot::runtime
