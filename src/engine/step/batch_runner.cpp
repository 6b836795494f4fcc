#include "engine/step/batch_runner.h"

#include <ctime>

#include "core/fail.h"

namespace ingot::step {
namespace {

/// Good to a few milliseconds, and cheap enough to read before every kernel.
std::int64_t coarse_nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * std::int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace

std::byte* reserve(Tensor& memory, std::size_t size) {
  if (memory.data() == nullptr || memory.byte_size() < size) {
    memory = Tensor(DType::kUInt8, {static_cast<std::int64_t>(size)});
  }
  return memory.data();
}

BatchRunner::BatchRunner(const Executable& executable, const ingot_profiler* profiler,
                         const std::function<void()>& poll)
    : executable_(executable),
      profiler_(profiler),
      poll_(poll),
      next_poll_(coarse_nanoseconds() + kPollNanoseconds),
      inputs_(executable.inputs().size()),
      outputs_(executable.outputs().size()),
      places_(outputs_.size()) {}

void BatchRunner::run(std::int64_t first, std::int64_t count) {
  call(first, count, poll_ ? &polling_hook_ : profiler_);
}

void BatchRunner::poll() {
  if (!poll_ || coarse_nanoseconds() < next_poll_) return;
  poll_();
  next_poll_ = coarse_nanoseconds() + kPollNanoseconds;
}

bool BatchRunner::poll_or_cancel() noexcept {
  try {
    if (!interruption_) poll();
  } catch (...) {
    interruption_ = std::current_exception();
    cancel();
  }
  return !interruption_;
}

void BatchRunner::call(std::int64_t first, std::int64_t count, const ingot_profiler* hook) {
  for (ingot_output& output : outputs_) output.data = nullptr;
  const ingot_run_options options = {
      .size = sizeof options,
      .cancel = reinterpret_cast<const volatile std::int32_t*>(&cancel_),
      .allocate_output = place_output,
      .context = this,
      .threads = threads_,
      .profiler = hook};
  const ingot_status status = ingot_run(executable_.handle(), inputs_.data(), inputs_.size(),
                                        outputs_.data(), outputs_.size(), &options);
  rethrow_interruption();
  if (status == INGOT_OK) return;
  const auto code = static_cast<Code>(status);
  if (count == 1) fail(code, "batch {}: {}", first + 1, ingot_error_message());
  fail(code, "one of batches {} to {}: {}", first + 1, first + count, ingot_error_message());
}

void* BatchRunner::place_output(void* self, std::size_t index,
                                const ingot_output* output) noexcept {
  Place& place = static_cast<BatchRunner*>(self)->places_[index];
  if (!place.wanted.empty() && place.wanted.size() == output->byte_size) return place.wanted.data();
  try {
    return reserve(place.own, output->byte_size);
  } catch (const std::exception&) {
    return nullptr;  // Memory ran out, which the runtime reports.
  }
}

// The profiler's hook is the one place where a long call comes back to its caller's thread.
void BatchRunner::between_kernels(void* self, std::intptr_t kernel,
                                  std::intptr_t finished) noexcept {
  auto& runner = *static_cast<BatchRunner*>(self);
  if (finished == 0) runner.poll_or_cancel();
  if (runner.profiler_ != nullptr) {
    runner.profiler_->mark(runner.profiler_->context, kernel, finished);
  }
}

}  // namespace ingot::step
