#include "ingot/trainer.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "runtime/call.h"
#include "runtime/options.h"
#include "runtime/training/checkpoint.h"
#include "runtime/training/pipeline.h"

struct ingot_trainer {
  const ingot_executable& executable;
  bool stages_in_turn = false;
  ingot::runtime::TrainingState state;
  ingot::runtime::StepMemory memory;
  ingot::runtime::Pipeline pipeline;
};

namespace ingot::runtime {
namespace {

ingot_status check_learning_rate(double value) {
  if (is_learning_rate(value)) return INGOT_OK;
  return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                    "learning rate: expected a finite number that is not negative, got %g", value);
}

ingot_status check_count(const char* what, std::size_t each, std::size_t micro_batches,
                         std::size_t count) {
  if (count == std::uint64_t{each} * micro_batches) return INGOT_OK;
  return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                    "expected %zu %s%s for each of %zu micro-batches, got %zu in all", each, what,
                    each == 1 ? "" : "s", micro_batches, count);
}

ingot_status check_micro_batches(const ingot_executable& executable,
                                 std::span<const ingot_input> inputs,
                                 std::span<const ingot_output> outputs) {
  const std::size_t count = executable.training.accumulation_factor;
  if (count == 1) return check_tensors(executable, inputs, outputs);
  const std::size_t input_count = executable.inputs.size();
  const std::size_t output_count = executable.outputs.size();
  INGOT_TRY(check_count("input", input_count, count, inputs.size()));
  INGOT_TRY(check_count("output", output_count, count, outputs.size()));
  for (std::size_t i = 0; i < count; ++i) {
    INGOT_TRY(in_micro_batch(check_tensors(executable, inputs.subspan(i * input_count, input_count),
                                           outputs.subspan(i * output_count, output_count)),
                             executable.training, i));
  }
  return INGOT_OK;
}

ingot_status take_step(ingot_trainer& trainer, std::span<const ingot_input> inputs,
                       std::span<ingot_output> outputs, const ingot_run_options* given_options) {
  const ingot_executable& executable = trainer.executable;
  const TrainingPlan& plan = executable.training;
  ingot_run_options options{};
  std::int32_t threads = 0;
  INGOT_TRY(prepare_call(executable, given_options, options, threads));
  INGOT_TRY(check_micro_batches(executable, inputs, outputs));
  if (!trainer.memory.prepare(plan)) return out_of_memory();

  const bool overlapped = plan.stage_count > 1 && plan.accumulation_factor > 1 && threads > 1 &&
                          !trainer.stages_in_turn;
  Step step(executable, trainer.state, trainer.memory, inputs.data(), outputs.data(), options,
            overlapped);
  step.mark(INGOT_WHOLE_CALL, 0);
  ingot_status status =
      overlapped ? trainer.pipeline.run(step, threads) : run_in_turn(step, threads);
  if (status == INGOT_OK) status = step.commit(threads);
  if (status != INGOT_OK) step.abandon();
  step.mark(INGOT_WHOLE_CALL, 1);
  return status;
}

ingot_status check_pointers(const char* function, const ingot_trainer* trainer, const void* inputs,
                            std::size_t input_count, const void* outputs,
                            std::size_t output_count) {
  if (trainer == nullptr || (inputs == nullptr && input_count > 0) ||
      (outputs == nullptr && output_count > 0)) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "%s: `trainer`, `inputs` or `outputs` is null",
                      function);
  }
  return INGOT_OK;
}

ingot_status prepare_checkpoint(const char* function, const ingot_trainer* trainer,
                                const char* path, std::int32_t& threads) {
  if (trainer == nullptr || path == nullptr) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "%s: `trainer` or `path` is null", function);
  }
  INGOT_TRY(ingot_thread_count(&threads));
  if (trainer->executable.threads > 0) threads = std::min(threads, trainer->executable.threads);
  return INGOT_OK;
}

}  // namespace
}  // namespace ingot::runtime

namespace runtime = ingot::runtime;

size_t ingot_accumulation_factor(const ingot_executable* executable) {
  return executable->training.accumulation_factor;
}

size_t ingot_state_count(const ingot_executable* executable) {
  return executable->training.state.size();
}

const ingot_tensor_spec* ingot_state_spec(const ingot_executable* executable, size_t index) {
  return index < ingot_state_count(executable) ? executable->training.state[index].spec : nullptr;
}

int32_t ingot_state_kind_of(const ingot_executable* executable, size_t index) {
  if (index >= ingot_state_count(executable)) return 0;
  return static_cast<int32_t>(executable->training.state[index].kind);
}

ingot_status ingot_trainer_create(const ingot_executable* executable,
                                  const ingot_trainer_options* options, ingot_trainer** trainer) {
  if (trainer != nullptr) *trainer = nullptr;
  if (executable == nullptr || trainer == nullptr) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "ingot_trainer_create: `executable` or `trainer` is null");
  }
  if (!executable->training.trains()) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "this executable does not train. Export one from a training session.");
  }
  ingot_trainer_options settings{};
  INGOT_TRY(runtime::read_options(options, settings));
  INGOT_TRY(runtime::check_learning_rate(settings.learning_rate));
  void* memory = std::malloc(sizeof(ingot_trainer));
  if (memory == nullptr) return runtime::out_of_memory();
  auto* created = new (memory) ingot_trainer{*executable, settings.stages_in_turn != 0};
  created->state.learning_rate = settings.learning_rate;
  created->state.random.seed = settings.seed;
  if (!created->state.start(executable->training)) {
    ingot_trainer_destroy(created);
    return runtime::out_of_memory();
  }
  *trainer = created;
  return INGOT_OK;
}

void ingot_trainer_destroy(ingot_trainer* trainer) {
  if (trainer == nullptr) return;
  trainer->~ingot_trainer();
  std::free(trainer);
}

ingot_status ingot_trainer_step(ingot_trainer* trainer, const ingot_input* inputs,
                                size_t input_count, ingot_output* outputs, size_t output_count,
                                const ingot_run_options* options) {
  INGOT_TRY(runtime::check_pointers(__func__, trainer, inputs, input_count, outputs, output_count));
  return runtime::take_step(*trainer, {inputs, input_count}, {outputs, output_count}, options);
}

ingot_status ingot_trainer_forward(const ingot_trainer* trainer, const ingot_input* inputs,
                                   size_t input_count, ingot_output* outputs, size_t output_count,
                                   const ingot_run_options* options) {
  INGOT_TRY(runtime::check_pointers(__func__, trainer, inputs, input_count, outputs, output_count));
  return runtime::run_main(trainer->executable, &trainer->state, {inputs, input_count},
                           {outputs, output_count}, options);
}

int64_t ingot_trainer_steps(const ingot_trainer* trainer) { return trainer->state.steps; }

double ingot_trainer_learning_rate(const ingot_trainer* trainer) {
  return trainer->state.learning_rate;
}

ingot_status ingot_trainer_set_learning_rate(ingot_trainer* trainer, double learning_rate) {
  if (trainer == nullptr) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "ingot_trainer_set_learning_rate: `trainer` is null");
  }
  INGOT_TRY(runtime::check_learning_rate(learning_rate));
  trainer->state.learning_rate = learning_rate;
  return INGOT_OK;
}

void* ingot_trainer_state(ingot_trainer* trainer, size_t index) {
  const auto& tensors = trainer->executable.training.state;
  return index < tensors.size() ? trainer->state.live(tensors[index]) : nullptr;
}

ingot_status ingot_trainer_save(const ingot_trainer* trainer, const char* path) {
  int32_t threads = 0;
  INGOT_TRY(runtime::prepare_checkpoint(__func__, trainer, path, threads));
  return runtime::save_checkpoint(trainer->executable.training, trainer->state, path, threads);
}

ingot_status ingot_trainer_load(ingot_trainer* trainer, const char* path) {
  int32_t threads = 0;
  INGOT_TRY(runtime::prepare_checkpoint(__func__, trainer, path, threads));
  return runtime::load_checkpoint(trainer->executable.training, trainer->state, path, threads);
}
