#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "engine/trainer.h"
#include "ingot/executable.h"

namespace ingot::step {

/// Calls an executable again and again for one step. It allocates only when an output outgrows
/// those before it. One thread uses it at a time, except where a method says otherwise.
///
/// In training a batch has several micro-batches, each with inputs and outputs of its own.
class alignas(64) BatchRunner {
 public:
  /// Borrows them all. `profiler` may be null, and `poll` empty. With a `trainer`, a batch runs on
  /// its weights, and `updates` them or not.
  BatchRunner(const Executable& executable, const ingot_profiler* profiler,
              const std::function<void()>& poll, Trainer* trainer = nullptr, bool updates = false);
  BatchRunner(const BatchRunner&) = delete;
  BatchRunner& operator=(const BatchRunner&) = delete;

  [[nodiscard]] const Executable& executable() const { return executable_; }
  [[nodiscard]] bool is_profiled() const { return profiler_ != nullptr; }
  [[nodiscard]] bool has_trainer() const { return trainer_ != nullptr; }
  [[nodiscard]] std::int64_t micro_batches() const { return micro_batches_; }

  void use_one_thread() { threads_ = 1; }

  /// To be filled in before a call.
  ingot_input& input(std::size_t index, std::int64_t micro_batch = 0) {
    return inputs_[micro_batch * input_count_ + index];
  }
  /// Has an output written to `memory` whenever it has just that size, and not to the runner's own.
  void direct_output(std::size_t index, std::int64_t micro_batch, std::span<std::byte> memory) {
    places_[micro_batch * output_count_ + index].wanted = memory;
  }
  /// `check` sees each output's shape before the batch takes effect, and may throw to stop it.
  void check_outputs_with(std::function<void(std::size_t index, const ingot_output&)> check) {
    check_output_ = std::move(check);
  }
  /// Of the latest call.
  [[nodiscard]] const ingot_output& output(std::size_t index, std::int64_t micro_batch = 0) const {
    return outputs_[micro_batch * output_count_ + index];
  }

  /// On the step's own thread, where it polls between kernels. Errors name the `count` batches from
  /// `first` on.
  void run(std::int64_t first, std::int64_t count = 1);
  /// On the step's own thread, so that no callback races with the batch for the learning rate.
  void begin_batch() {
    if (updates_) trainer_->fix_learning_rate();
  }
  /// After that, on another thread, while the step's own polls.
  void run_without_polling(std::int64_t batch) { call(batch, 1, profiler_); }

  /// Calls `poll` if that is due. Safe beside run_without_polling.
  void poll();
  /// The same where nothing may be thrown. False once `poll` has thrown, which cancels the runner.
  bool poll_or_cancel() noexcept;
  /// Throws what poll_or_cancel has caught, if anything.
  void rethrow_interruption() const {
    if (interruption_) std::rethrow_exception(interruption_);
  }
  /// Fails this call and all later ones. Safe from any thread.
  void cancel() { cancel_.store(1, std::memory_order_relaxed); }

 private:
  struct Place {
    std::span<std::byte> wanted;
    Tensor own;
  };

  static void* place_output(void* self, std::size_t index, const ingot_output* output) noexcept;
  static void between_kernels(void* self, std::intptr_t kernel, std::intptr_t finished) noexcept;
  void call(std::int64_t first, std::int64_t count, const ingot_profiler* hook);
  void evaluate(std::int64_t batch, const ingot_run_options& options);

  const Executable& executable_;
  const ingot_profiler* profiler_;
  const std::function<void()>& poll_;
  Trainer* trainer_;
  bool updates_;
  std::int64_t micro_batches_;
  std::size_t input_count_;
  std::size_t output_count_;
  /// The place of the running call's first output.
  std::size_t first_place_ = 0;
  std::function<void(std::size_t, const ingot_output&)> check_output_;
  ingot_profiler polling_hook_{between_kernels, this};
  int threads_ = 0;
  std::int64_t next_poll_;
  std::exception_ptr interruption_;
  std::atomic<std::int32_t> cancel_ = 0;
  std::vector<ingot_input> inputs_;
  std::vector<ingot_output> outputs_;
  std::vector<Place> places_;
};

/// How often a step polls.
inline constexpr std::int64_t kPollNanoseconds = 20'000'000;

/// Makes `memory` a vector of at least `size` bytes, and returns it. Its contents may be lost.
std::byte* reserve(Tensor& memory, std::size_t size);

inline std::span<const std::int64_t> shape_of(const ingot_output& output) {
  return {output.dims, static_cast<std::size_t>(output.rank)};
}

}  // namespace ingot::step
