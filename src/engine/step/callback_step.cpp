// A step over StepIOCallback.
//
// A tensor never has two buffers on loan, so a loader may reuse one buffer, and may move on either
// when it lends or when it gets the completion. For prefetching, and for a batch of several
// micro-batches, that takes a copy of each input. A buffer for an anchor is asked for only once its
// value exists, so no failure leaves one lent and unfilled, and it may overlap any other.
#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.h"
#include "engine/step/checks.h"
#include "engine/step/compute_thread.h"
#include "engine/step/step.h"
#include "engine/step/sum.h"

namespace ingot::step {
namespace {

/// Keeps a failure while the step does what it still owes.
class DeferredFailure {
 public:
  /// False if `action` throws. The first failure is kept, unless a cancellation follows it.
  bool attempt(const auto& action) {
    try {
      action();
      return true;
    } catch (const Error& error) {
      keep(error.code() == Code::kCancelled);
    } catch (...) {
      keep(false);
    }
    return false;
  }

  [[nodiscard]] bool is_cancellation() const { return cancellation_; }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void keep(bool cancellation) {
    if (failure_ && (cancellation_ || !cancellation)) return;
    failure_ = std::current_exception();
    cancellation_ = cancellation;
  }

  std::exception_ptr failure_;
  bool cancellation_ = false;
};

/// One batch of an input, which outlasts its loan.
struct InputCopy {
  void assign(const ingot_input& lent) {
    std::byte* data = reserve(memory, lent.byte_size);
    std::copy_n(static_cast<const std::byte*>(lent.data), lent.byte_size, data);
    std::copy_n(lent.dims, lent.rank, dims.begin());
    view = lent;
    view.data = data;
    view.dims = dims.data();
  }

  std::int64_t batch = -1;
  ingot_input view{};
  Tensor memory;
  std::array<std::int64_t, INGOT_MAX_RANK> dims{};
};

class CallbackStep {
 public:
  CallbackStep(BatchRunner& runner, const DataFlow& flow, const StepIOCallback& io)
      : runner_(runner),
        io_(io),
        inputs_(runner.executable().inputs()),
        batches_(flow.batches_per_step()),
        micro_batches_(runner.micro_batches()),
        lent_(inputs_.size()),
        copies_(micro_batches_ * inputs_.size()) {
    if (!io.input || !io.input_complete || !io.output || !io.output_complete) {
      fail(Code::kInvalidArgument, "StepIOCallback: expected four callbacks, got an empty one");
    }
    const Counts counts = Counts::of_inputs(flow, runner.executable());
    for (const TensorSpec& spec : runner.executable().outputs()) {
      const Anchor& anchor = flow.anchors().at(spec.name);
      outputs_.push_back(
          {spec, anchor.period(batches_), micro_batches_ - counts.returned(anchor).per_batch()});
      if (anchor.type() == Anchor::Type::kSum) outputs_.back().sum.emplace(spec);
    }
  }

  void run() {
    if (io_.prefetch && batches_ > 1 && !inputs_.empty()) {
      ComputeThread thread(runner_);
      for (std::int64_t batch = 0; batch < batches_; ++batch) run_prefetching(thread, batch);
    } else if (micro_batches_ > 1) {
      for (std::int64_t batch = 0; batch < batches_; ++batch) run_on_copies(batch);
    } else {
      for (std::int64_t batch = 0; batch < batches_; ++batch) run_in_place(batch);
    }
  }

 private:
  struct Output {
    const TensorSpec& spec;
    std::int64_t period;
    /// How many micro-batches of a returned batch are left out, before those that are not.
    std::int64_t skipped;
    std::optional<Sum> sum;
  };

  void run_in_place(std::int64_t batch) {
    const bool computed = failure_.attempt([&] {
      for (std::size_t i = 0; i < inputs_.size(); ++i) runner_.input(i) = *borrow(i, false);
      runner_.run(batch);
    });
    for (std::size_t i = 0; i < inputs_.size(); ++i) give_back(i);
    if (computed && !failure_.is_cancellation()) failure_.attempt([&] { deliver(batch); });
    failure_.rethrow();
  }

  void run_on_copies(std::int64_t batch) {
    if (fetch(batch, false)) {
      bind_copies(batch);
      runner_.run(batch);
      deliver(batch);
    }
    failure_.rethrow();
  }

  void run_prefetching(ComputeThread& thread, std::int64_t batch) {
    if (fetch(batch, false)) {
      bind_copies(batch);
      thread.start(batch);
      if (batch + 1 < batches_) fetch(batch + 1, true);
      // The loader has been told that this batch was taken, so its results are still due.
      if (!failure_.is_cancellation()) {
        failure_.attempt([&] {
          thread.finish();
          deliver(batch);
        });
      }
    }
    failure_.rethrow();
  }

  InputCopy& copy_of(std::size_t input, std::int64_t batch, std::int64_t micro) {
    return copies_[micro * inputs_.size() + input][batch % 2];
  }

  void bind_copies(std::int64_t batch) {
    for (std::int64_t micro = 0; micro < micro_batches_; ++micro) {
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        runner_.input(i, micro) = copy_of(i, batch, micro).view;
      }
    }
  }

  /// Copies those of a batch's inputs that are still missing and can be had, and never goes past a
  /// micro-batch that lacks one. False after a failure.
  bool fetch(std::int64_t batch, bool prefetch) {
    bool declined = false;
    for (std::int64_t micro = 0; micro < micro_batches_ && !declined; ++micro) {
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        InputCopy& copy = copy_of(i, batch, micro);
        if (copy.batch == batch) continue;
        const bool accepted = failure_.attempt([&] {
          if (const auto lent = borrow(i, prefetch)) {
            copy.assign(*lent);
            copy.batch = batch;
          } else {
            declined = true;
          }
        });
        if (!give_back(i) || !accepted) return false;
      }
    }
    return true;
  }

  /// Empty only for a prefetch that was declined.
  std::optional<ingot_input> borrow(std::size_t index, bool prefetch) {
    const TensorSpec& spec = inputs_[index];
    const Tensor* tensor = io_.input(spec.name, prefetch);
    if (tensor == nullptr) {
      if (prefetch) return {};
      fail(Code::kInvalidArgument,
           "input '{}': expected a batch from the callback, got none. Only a prefetch may be "
           "declined",
           spec.name);
    }
    lent_[index] = true;
    const ShapeView shape = batch_shape("input", spec, *tensor, {});
    return ingot_input{.data = tensor->data(),
                       .byte_size = tensor->byte_size(),
                       .dtype = static_cast<std::int32_t>(spec.dtype),
                       .rank = static_cast<std::int32_t>(shape.size()),
                       .dims = shape.data()};
  }

  /// Ends the input's loan, if it has one. False after a failure.
  bool give_back(std::size_t index) {
    if (!lent_[index]) return true;
    lent_[index] = false;
    return failure_.attempt([&] { io_.input_complete(inputs_[index].name); });
  }

  void deliver(std::int64_t batch) {
    for (std::int64_t micro = 0; micro < micro_batches_; ++micro) deliver(batch, micro);
  }

  void deliver(std::int64_t batch, std::int64_t micro) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      auto& [spec, period, skipped, sum] = outputs_[i];
      const ingot_output& result = runner_.output(i, micro);
      const auto* data = static_cast<const std::byte*>(result.data);
      if (sum) sum->add(data, shape_of(result));
      if ((batch + 1) % period != 0 || micro < skipped) continue;

      const Tensor* buffer = io_.output(spec.name);
      if (buffer == nullptr) {
        fail(Code::kInvalidArgument, "anchor '{}': expected a buffer from the callback, got none",
             spec.name);
      }
      check_anchor_shape(spec, shape_of(result), batch_shape("anchor", spec, *buffer, {}), {});
      if (sum) {
        sum->write(buffer->data());
      } else {
        std::copy_n(data, result.byte_size, buffer->data());
      }
      io_.output_complete(spec.name);
    }
  }

  BatchRunner& runner_;
  const StepIOCallback& io_;
  const std::vector<TensorSpec>& inputs_;
  std::int64_t batches_;
  std::int64_t micro_batches_;
  std::vector<bool> lent_;
  /// Of each micro-batch's inputs, for the batch that is being computed, and the next.
  std::vector<std::array<InputCopy, 2>> copies_;
  std::vector<Output> outputs_;
  DeferredFailure failure_;
};

}  // namespace

void run(BatchRunner& runner, const DataFlow& flow, const StepIOCallback& io) {
  CallbackStep(runner, flow, io).run();
}

}  // namespace ingot::step
