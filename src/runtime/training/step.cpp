#include "runtime/training/step.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/call.h"
#include "runtime/training/gradients.h"

namespace ingot::runtime {
namespace {

bool reserve_zeros(Buffer& buffer, std::size_t bytes) {
  if (buffer.reserve(bytes) == nullptr) return false;
  std::memset(buffer.data(), 0, bytes);
  return true;
}

void copy_type(const ingot_output& from, ingot_output& to) {
  to.byte_size = from.byte_size;
  to.dtype = from.dtype;
  to.rank = from.rank;
  std::copy_n(from.dims, from.rank, to.dims);
}

}  // namespace

bool StepMemory::prepare(const TrainingPlan& plan) {
  if (prepared) return true;
  if (!reserve_zeros(sums, plan.model_bytes) ||
      !reserve_zeros(scratch, plan.accumulation_factor > 1 ? plan.model_bytes : 0) ||
      !stashes.reset(plan.stashes.size()) || !stages.reset(plan.stage_count) ||
      !anchors.reset(plan.accumulation_factor * plan.main().outputs.size())) {
    return false;
  }
  for (std::size_t i = 0; i < stashes.size(); ++i) {
    if (!stashes[i].reset(plan.stashes[i].depth)) return false;
  }
  std::size_t most_outputs = 0;
  for (const TrainingProgram& program : plan.programs) {
    most_outputs = std::max(most_outputs, program.outputs.size());
  }
  prepared = std::ranges::all_of(stages, [&](Stage& stage) {
    stage.workspace = Workspace::take();
    return stage.workspace != nullptr && stage.outputs.reset(most_outputs);
  });
  return prepared;
}

/// One program on one micro-batch. "update" counts as being on the one after the last.
class Step::ProgramCall {
 public:
  ProgramCall(Step& step, const TrainingProgram& program, std::size_t stage,
              std::size_t micro_batch)
      : step_(step),
        plan_(step.plan_),
        program_(program),
        micro_batch_(micro_batch),
        on_callers_thread_(!step.overlapped_ || stage == 0),
        memory_(step.memory_.stages[on_callers_thread_ ? 0 : stage]),
        random_{step.state_.random.seed, step.state_.random.micro_batches + micro_batch} {}

  ingot_status run(int threads) {
    INGOT_TRY(check_cancel(step_.options_));
    ingot_abi_tensor* inputs = memory_.workspace->input_records(program_.inputs.size());
    if (inputs == nullptr) return out_of_memory();
    for (std::size_t i = 0; i < program_.inputs.size(); ++i) INGOT_TRY(bind_input(i, inputs[i]));
    for (std::size_t i = 0; i < program_.outputs.size(); ++i) bind_output(i, memory_.outputs[i]);

    const ingot_profiler profiler = {mark, this};
    const bool profiled = on_callers_thread_ && step_.options_.profiler != nullptr;
    const ingot_run_options options = {.cancel = step_.options_.cancel,
                                       .allocate_output = place_output,
                                       .context = this,
                                       .profiler = profiled ? &profiler : nullptr};
    const ingot_status status =
        call({program_.entry, step_.executable_.weights, program_.outputs}, inputs,
             memory_.outputs.data(), options, threads, *memory_.workspace);
    memory_.workspace->release_all();
    describe_anchors();
    return status == INGOT_OK ? check_outputs_are_whole() : status;
  }

 private:
  ingot_status bind_input(std::size_t position, ingot_abi_tensor& record) const {
    const auto [role, index] = program_.reads[position];
    const ingot_tensor_spec& spec = program_.inputs[position];
    switch (role) {
      case INGOT_ROLE_INPUT: {
        const ingot_input& input = step_.inputs_[micro_batch_ * plan_.input_count + index];
        record = {input.data, input.dims};
        return check_input(spec, input);
      }
      case INGOT_ROLE_STASH: {
        const StepMemory::StashSlot& slot = stash_slot(index);
        record = {slot.elements.data(), &slot.length};
        const auto bytes = static_cast<std::size_t>(slot.length) * ingot_dtype_size(spec.dtype);
        return check_input(spec, {record.data, bytes, spec.dtype, 1, record.dims});
      }
      case INGOT_ROLE_STATE: {
        const StateTensor& tensor = plan_.state[index];
        const bool chained = tensor.kind == INGOT_STATE_STATISTIC && micro_batch_ > 0;
        record = {chained ? statistic_after(tensor, micro_batch_ - 1) : step_.state_.live(tensor),
                  tensor.spec->dims};
        break;
      }
      case INGOT_ROLE_GRADIENT:
        record = {step_.sum(plan_.state[index]), plan_.state[index].spec->dims};
        break;
      case INGOT_ROLE_LEARNING_RATE:
        record = {&step_.state_.learning_rate, spec.dims};
        break;
      case INGOT_ROLE_STEP:
        record = {&step_.number_, spec.dims};
        break;
      default:
        record = {&random_, kRandomDims};
    }
    return INGOT_OK;
  }

  /// An output that is left without memory gets it from place_output().
  void bind_output(std::size_t position, ingot_output& record) const {
    const auto [role, index] = program_.writes[position];
    const auto bind = [&](void* data, std::size_t capacity) {
      record.data = data;
      record.capacity = capacity;
      record.dtype = 0;  // Until the program asks for it.
    };
    switch (role) {
      case INGOT_ROLE_ANCHOR: {
        const ingot_output& output = step_.outputs_[anchor_index(index)];
        return bind(output.data, output.capacity);
      }
      case INGOT_ROLE_STATE: {
        const StateTensor& tensor = plan_.state[index];
        return bind(tensor.kind == INGOT_STATE_STATISTIC ? statistic_after(tensor, micro_batch_)
                                                         : step_.state_.spare(tensor),
                    tensor.bytes);
      }
      case INGOT_ROLE_GRADIENT: {
        const StateTensor& weight = plan_.state[index];
        return bind(micro_batch_ == 0 ? step_.sum(weight) : step_.scratch(weight), weight.bytes);
      }
      case INGOT_ROLE_GRADIENT_NORM:
        return bind(&step_.norm_, sizeof step_.norm_);
      default:
        return bind(nullptr, 0);
    }
  }

  static void* place_output(void* context, std::size_t position, const ingot_output* record) {
    const auto& self = *static_cast<const ProgramCall*>(context);
    const ingot_file_binding binding = self.program_.writes[position];
    if (binding.role == INGOT_ROLE_STASH) {
      StepMemory::StashSlot& slot = self.stash_slot(binding.index);
      slot.length = record->dims[0];
      return slot.elements.reserve(record->byte_size);
    }
    Step& step = self.step_;
    const std::size_t index = self.anchor_index(binding.index);
    if (!self.on_callers_thread_ && step.options_.allocate_output != nullptr) {
      return step.memory_.anchors[index].waiting.reserve(record->byte_size);
    }
    copy_type(*record, step.outputs_[index]);
    return step.supply_anchor(index);
  }

  static void mark(void* context, std::intptr_t kernel, std::intptr_t finished) {
    const auto& self = *static_cast<const ProgramCall*>(context);
    if (kernel != INGOT_WHOLE_CALL) self.step_.mark(self.program_.first_kernel + kernel, finished);
  }

  /// After a failure too, which may be that the caller's buffer is too small.
  void describe_anchors() const {
    for (std::size_t i = 0; i < program_.writes.size(); ++i) {
      const auto [role, index] = program_.writes[i];
      if (role == INGOT_ROLE_ANCHOR && memory_.outputs[i].dtype != 0) {
        copy_type(memory_.outputs[i], step_.outputs_[anchor_index(index)]);
      }
    }
  }

  [[nodiscard]] ingot_status check_outputs_are_whole() const {
    for (std::size_t i = 0; i < program_.writes.size(); ++i) {
      const ingot_output& record = memory_.outputs[i];
      if (program_.writes[i].role != INGOT_ROLE_ANCHOR && record.byte_size != record.capacity) {
        return INGOT_FAIL(INGOT_INTERNAL, "output '%s' of '%s': expected %zu bytes, got %zu",
                          program_.outputs[i].name, program_.name, record.capacity,
                          record.byte_size);
      }
    }
    return INGOT_OK;
  }

  [[nodiscard]] std::size_t anchor_index(std::size_t anchor) const {
    return micro_batch_ * plan_.main().outputs.size() + anchor;
  }

  [[nodiscard]] StepMemory::StashSlot& stash_slot(std::size_t stash) const {
    const Array<StepMemory::StashSlot>& slots = step_.memory_.stashes[stash];
    return slots[step_.overlapped_ ? micro_batch_ % slots.size() : 0];
  }

  /// Two places take turns, such that the last micro-batch writes the spare state.
  [[nodiscard]] std::byte* statistic_after(const StateTensor& tensor,
                                           std::size_t micro_batch) const {
    return (plan_.accumulation_factor - micro_batch) % 2 == 1 ? step_.state_.spare(tensor)
                                                              : step_.scratch(tensor);
  }

  Step& step_;
  const TrainingPlan& plan_;
  const TrainingProgram& program_;
  const std::size_t micro_batch_;
  const bool on_callers_thread_;
  StepMemory::Stage& memory_;
  const RandomState random_;
};

Step::Step(const ingot_executable& executable, TrainingState& state, StepMemory& memory,
           const ingot_input* inputs, ingot_output* outputs, const ingot_run_options& options,
           bool overlapped)
    : executable_(executable),
      plan_(executable.training),
      state_(state),
      memory_(memory),
      inputs_(inputs),
      outputs_(outputs),
      options_(options),
      overlapped_(overlapped),
      number_(state.steps + 1) {
  for (std::size_t i = 0; i < memory_.anchors.size(); ++i) {
    memory_.anchors[i].came_empty = outputs_[i].data == nullptr;
  }
}

ingot_status Step::run_pass(std::size_t pass, std::size_t micro_batch, int threads) {
  ProgramCall program(*this, plan_.pass(pass), plan_.stage_of(pass), micro_batch);
  return in_micro_batch(program.run(threads), plan_, micro_batch);
}

void Step::add_gradients(std::size_t pass, std::size_t micro_batch, int threads) const {
  if (micro_batch == 0) return;  // Its gradients were written as the sums.
  Team team(threads);
  for (const auto [role, index] : plan_.pass(pass).writes) {
    if (role != INGOT_ROLE_GRADIENT) continue;
    const StateTensor& weight = plan_.state[index];
    add_gradient(weight, sum(weight), scratch(weight), team);
  }
}

void Step::mark(std::intptr_t kernel, std::intptr_t finished) const {
  if (const ingot_profiler* profiler = options_.profiler) {
    profiler->mark(profiler->context, kernel, finished);
  }
}

ingot_status Step::commit(int threads) {
  INGOT_TRY(deliver_anchors());
  INGOT_TRY(ProgramCall(*this, plan_.update(), 0, plan_.accumulation_factor).run(threads));
  if (!std::isfinite(norm_)) return refuse_gradients();
  INGOT_TRY(check_statistics());
  INGOT_TRY(check_cancel(options_));
  state_.swap();
  state_.steps = number_;
  state_.random.micro_batches += plan_.accumulation_factor;
  return INGOT_OK;
}

void Step::abandon() {
  for (std::size_t i = 0; i < memory_.anchors.size(); ++i) {
    if (!memory_.anchors[i].came_empty) continue;
    if (options_.allocate_output == nullptr) std::free(outputs_[i].data);
    outputs_[i].data = nullptr;
  }
}

void* Step::supply_anchor(std::size_t index) {
  ingot_output& output = outputs_[index];
  output.data = options_.allocate_output != nullptr
                    ? options_.allocate_output(options_.context, index, &output)
                    : allocate_aligned(output.byte_size);
  output.capacity = output.byte_size;
  return output.data;
}

ingot_status Step::deliver_anchors() {
  const std::span<const ingot_tensor_spec> specs = executable_.outputs;
  for (std::size_t i = 0; i < memory_.anchors.size(); ++i) {
    const ingot_output& output = outputs_[i];
    if (output.data != nullptr) continue;
    const bool supplied = supply_anchor(i) != nullptr;
    if (!supplied || !is_aligned(output.data, output.dtype)) {
      set_message("output '%s' of shape %s: %s", specs[i % specs.size()].name,
                  Text().append_shape(output.rank, output.dims).c_str(),
                  supplied ? "its memory is not aligned" : "out of memory");
      return in_micro_batch(supplied ? INGOT_INVALID_ARGUMENT : INGOT_UNAVAILABLE, plan_,
                            i / specs.size());
    }
    std::memcpy(output.data, memory_.anchors[i].waiting.data(), output.byte_size);
  }
  return INGOT_OK;
}

// A variance can overflow while every gradient stays finite.
ingot_status Step::check_statistics() const {
  for (const StateTensor& tensor : plan_.state) {
    if (tensor.kind != INGOT_STATE_STATISTIC || all_finite(tensor, state_.spare(tensor))) continue;
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "the statistic '%s' is not finite, so the update was not made. Look for huge "
                      "numbers in the inputs, or lower the learning rate.",
                      tensor.spec->name);
  }
  return INGOT_OK;
}

ingot_status Step::refuse_gradients() const {
  const StateTensor* culprit = std::ranges::find_if(plan_.state, [&](const StateTensor& tensor) {
    return tensor.has_gradient && !all_finite(tensor, sum(tensor));
  });
  Text cause;
  if (culprit != plan_.state.end()) {
    cause.append("the gradient of '%s' is not finite", culprit->spec->name);
  } else {
    cause.append("the gradients are so large that their norm is not finite");
  }
  return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                    "%s, so the update was not made. Look for NaN or infinity in the inputs, or "
                    "lower the learning rate.",
                    cause.c_str());
}

ingot_status in_micro_batch(ingot_status status, const TrainingPlan& plan,
                            std::size_t micro_batch) {
  if (status == INGOT_OK || status == INGOT_CANCELLED || plan.accumulation_factor == 1) {
    return status;
  }
  Text message;
  message.append("micro-batch %zu: %s", micro_batch + 1, ingot_error_message());
  return INGOT_FAIL(status, "%s", message.c_str());
}

}  // namespace ingot::runtime
