#include "runtime/training/pipeline.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "ingot/trainer.h"
#include "runtime/threads.h"

namespace ingot::runtime {
namespace {

/// About what it costs to sleep and be woken.
constexpr std::int64_t kSpinNanoseconds = 100'000;
/// The timespec of SYS_futex, whatever the width of the C library's time_t.
constexpr long kBriefly[] = {0, 20'000'000};

/// One more in a child after fork, which has none of its parent's threads.
constinit unsigned process_generation = 0;

[[gnu::constructor]] void count_generations() {
  pthread_atfork(nullptr, nullptr, [] { ++process_generation; });
}

ingot_status run_alone(Step& step, std::size_t pass, std::size_t micro_batch, int threads) {
  INGOT_TRY(step.run_pass(pass, micro_batch, threads));
  step.add_gradients(pass, micro_batch, threads);
  return INGOT_OK;
}

}  // namespace

ingot_status run_in_turn(Step& step, int threads) {
  const TrainingPlan& plan = step.plan();
  for (std::size_t micro_batch = 0; micro_batch < plan.accumulation_factor; ++micro_batch) {
    for (std::size_t pass = 0; pass < plan.pass_count(); ++pass) {
      INGOT_TRY(run_alone(step, pass, micro_batch, threads));
    }
  }
  return INGOT_OK;
}

void Pipeline::Bell::ring() {
  ++rings_;
  if (sleepers_ > 0) syscall(SYS_futex, &rings_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

template <typename Condition>
bool Pipeline::Bell::wait(const Condition& condition, bool briefly) {
  const std::uint32_t heard = rings_;
  if (condition()) return true;
  ++sleepers_;
  syscall(SYS_futex, &rings_, FUTEX_WAIT_PRIVATE, heard, briefly ? kBriefly : nullptr);
  --sleepers_;
  return condition();
}

template <typename Condition>
void Pipeline::wait(std::size_t stage, Bell& bell, const Condition& condition) {
  const bool has_own_processor = std::cmp_greater_equal(threads_, stages_.size());
  if (has_own_processor && spin_until(condition, kSpinNanoseconds)) return;
  const bool is_caller = stage == 0;
  while (!bell.wait(condition, /*briefly=*/is_caller)) {
    if (is_caller) step_->mark(INGOT_WAITING_FOR_STAGE, 0);
  }
}

Pipeline::~Pipeline() {
  if (generation_ != process_generation) return;
  for (Stage& stage : stages_) {
    if (!stage.has_thread) continue;
    stage.order = Order::kEnd;
    stage.bell.ring();
    pthread_join(stage.thread, nullptr);
  }
}

ingot_status Pipeline::run(Step& step, int threads) {
  const TrainingPlan& plan = step.plan();
  INGOT_TRY(start_threads(plan));
  // Nothing can overlap the first pass of all, nor the last, so those two get every thread.
  INGOT_TRY(run_alone(step, 0, 0, threads));

  step_ = &step;
  threads_ = threads;
  float_mode_ = float_mode();
  std::fill(completed_.begin(), completed_.end(), 0);
  completed_[0] = 1;
  end_ = plan.accumulation_factor;
  free_processors_ = threads;
  for (Stage& stage : stages_) stage.status = INGOT_OK;
  const std::span<Stage> others(stages_.begin() + 1, stages_.end());
  for (Stage& stage : others) {
    stage.order = Order::kWork;
    stage.bell.ring();
  }
  run_stage(0);
  for (Stage& stage : others) wait(0, stages_[0].bell, [&] { return stage.order == Order::kRest; });

  for (const Stage& stage : stages_) {
    if (stage.status != INGOT_OK && stage.failed_micro_batch == end_) {
      return INGOT_FAIL(stage.status, "%s", stage.message.c_str());
    }
  }
  return run_alone(step, plan.pass_count() - 1, plan.accumulation_factor - 1, threads);
}

ingot_status Pipeline::start_threads(const TrainingPlan& plan) {
  if (stages_.size() == 0 || generation_ != process_generation) {
    if (!completed_.reset(plan.pass_count()) || !stages_.reset(plan.stage_count)) {
      return out_of_memory();
    }
    generation_ = process_generation;
  }
  const auto entry = [](void* argument) -> void* {
    Stage& stage = *static_cast<Stage*>(argument);
    stage.pipeline->serve(stage);
    return nullptr;
  };
  for (std::size_t index = 1; index < stages_.size(); ++index) {
    Stage& stage = stages_[index];
    if (stage.has_thread) continue;
    stage.pipeline = this;
    if (const int error = start_thread(stage.thread, entry, &stage); error != 0) {
      return INGOT_FAIL(INGOT_UNAVAILABLE,
                        "cannot start a thread for stage %zu: %s. With a limit of one thread, the "
                        "stages run in turn.",
                        index, std::strerror(error));
    }
    stage.has_thread = true;
  }
  return INGOT_OK;
}

void Pipeline::serve(Stage& stage) {
  settle_thread("ingot-stage");
  while (true) {
    // Without spinning, as the update wants this processor for the pool.
    if (!stage.bell.wait([&] { return stage.order != Order::kRest; }, /*briefly=*/false)) continue;
    if (stage.order == Order::kEnd) return;
    set_float_mode(float_mode_);
    run_stage(static_cast<std::size_t>(&stage - stages_.data()));
    stage.order = Order::kRest;
    stages_[0].bell.ring();
  }
}

void Pipeline::run_stage(std::size_t index) {
  const std::size_t count = step_->plan().accumulation_factor;
  const std::size_t forward = index;
  const std::size_t backward = step_->plan().pass_count() - 1 - index;
  const std::size_t lead = stages_.size() - 1 - index;
  const std::size_t left_to_run = index == 0 ? 1 : 0;  // At either end; see run().
  for (std::size_t turn = left_to_run; turn < count + lead - left_to_run; ++turn) {
    if (turn < count && forward != backward) perform(forward, turn);
    if (turn >= lead) perform(backward, turn - lead);
  }
}

void Pipeline::perform(std::size_t pass, std::size_t micro_batch) {
  const TrainingPlan& plan = step_->plan();
  const std::size_t index = plan.stage_of(pass);
  wait(index, stages_[index].bell,
       [&] { return pass == 0 || completed_[pass - 1] > micro_batch || micro_batch >= end_; });
  if (micro_batch >= end_) return;

  wait(index, processor_freed_, [&] { return take_processor(); });
  const int threads = share_of(index);
  if (const ingot_status status = step_->run_pass(pass, micro_batch, threads); status != INGOT_OK) {
    record_failure(stages_[index], micro_batch, status);
  } else {
    completed_[pass] = micro_batch + 1;
    if (pass + 1 < plan.pass_count()) stages_[plan.stage_of(pass + 1)].bell.ring();
    step_->add_gradients(pass, micro_batch, threads);
  }
  ++free_processors_;
  processor_freed_.ring();
}

// Earlier micro-batches go on, so that timing does not decide which failure is reported.
void Pipeline::record_failure(Stage& stage, std::size_t micro_batch, ingot_status status) {
  stage.failed_micro_batch = micro_batch;
  stage.status = status;
  stage.message = Text().append("%s", ingot_error_message());
  for (std::size_t end = end_; micro_batch < end;) end_.compare_exchange_weak(end, micro_batch);
  for (Stage& each : stages_) each.bell.ring();
}

int Pipeline::share_of(std::size_t stage) const {
  const auto threads = static_cast<std::size_t>(threads_);
  const std::size_t at_once = std::min(threads, step_->plan().accumulation_factor);
  // When all can run at once, the later ones get the threads that are left over.
  return static_cast<int>(at_once >= stages_.size() ? (threads + stage) / stages_.size()
                                                    : threads / at_once);
}

bool Pipeline::take_processor() {
  for (int count = free_processors_; count > 0;) {
    if (free_processors_.compare_exchange_weak(count, count - 1)) return true;
  }
  return false;
}

}  // namespace ingot::runtime
