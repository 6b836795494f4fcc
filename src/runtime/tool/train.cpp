#include "runtime/tool/train.h"

#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <csignal>
#include <cstring>

#include "runtime/buffer.h"
#include "runtime/executable.h"

namespace ingot::runtime {
namespace {

volatile std::int32_t interrupted = 0;

void cancel_on_interrupt() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) sigaction(number, &action, nullptr);
}

/// So that a mistyped folder shows before the work and not after it.
ingot_status check_folder_of(const char* path) {
  const char* slash = std::strrchr(path, '/');
  const auto length = slash == nullptr ? 0 : static_cast<std::size_t>(slash - path) + 1;
  Array<char> folder;
  if (!folder.reset(length + sizeof ".")) return out_of_memory();
  *std::copy_n(path, length, folder.data()) = '.';
  return access(folder.data(), W_OK) == 0 ? INGOT_OK : fail_with_errno("write", path);
}

/// How many micro-batches the inputs hold.
ingot_status count_micro_batches(const ingot_executable& executable, const Array<NpyArray>& arrays,
                                 std::int64_t& count) {
  const auto factor = static_cast<std::int64_t>(ingot_accumulation_factor(&executable));
  const char* first = nullptr;
  count = factor;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const ingot_tensor_spec& spec = executable.inputs[i];
    const NpyArray& array = arrays[i];
    if (factor == 1 && array.rank != spec.rank + 1) continue;
    if (array.rank != spec.rank + 1 || array.dims[0] == 0 || array.dims[0] % factor != 0) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                        "input '%s': expected a leading axis of micro-batches, %" PRId64
                        " or a multiple, before the shape %s, got shape %s",
                        spec.name, factor,
                        Text().append_shape(spec.rank, spec.dims, spec.dim_names).c_str(),
                        Text().append_shape(array.rank, array.dims).c_str());
    }
    if (first != nullptr && array.dims[0] != count) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                        "input '%s': expected %" PRId64 " micro-batches, as in '%s', got %" PRId64,
                        spec.name, count, first, array.dims[0]);
    }
    first = spec.name;
    count = array.dims[0];
  }
  return INGOT_OK;
}

ingot_input micro_batch_of(const NpyArray& array, const ingot_tensor_spec& spec,
                           std::int64_t index) {
  if (array.rank != spec.rank + 1) return array.view();
  const auto bytes = static_cast<std::size_t>(array.data.size() / array.dims[0]);
  return {array.data.data() + index * bytes, bytes, array.dtype, spec.rank, array.dims + 1};
}

/// Leaves the last step's outputs, for each micro-batch in turn.
ingot_status take_steps(const ingot_executable& executable, ingot_trainer& trainer, int steps,
                        const Array<NpyArray>& arrays, Array<Output>& outputs) {
  std::int64_t count = 0;
  INGOT_TRY(count_micro_batches(executable, arrays, count));
  const std::size_t factor = ingot_accumulation_factor(&executable);
  Array<ingot_input> inputs;
  if (!inputs.reset(factor * arrays.size())) return out_of_memory();
  const ingot_run_options options = {.size = sizeof options, .cancel = &interrupted};
  for (int step = 0; step < steps; ++step) {
    // By the trainer's count, so that a resumed run goes on where it stopped.
    const std::int64_t done = ingot_trainer_steps(&trainer);
    const std::int64_t first = done % (count / factor) * factor;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t input = i % arrays.size();
      inputs[i] =
          micro_batch_of(arrays[input], executable.inputs[input], first + i / arrays.size());
    }
    if (!outputs.reset(factor * executable.outputs.size())) return out_of_memory();
    const ingot_status status = ingot_trainer_step(&trainer, inputs.data(), inputs.size(),
                                                   outputs.data(), outputs.size(), &options);
    if (status != INGOT_OK) {
      return INGOT_FAIL(status, "step %" PRId64 ": %s", done + 1,
                        Text().append("%s", ingot_error_message()).c_str());
    }
  }
  return INGOT_OK;
}

/// Joins the micro-batches' values of each output along a new leading axis.
ingot_status stack(const ingot_executable& executable, Array<Output>& outputs) {
  const std::size_t factor = ingot_accumulation_factor(&executable);
  Array<Output> stacks;
  if (!stacks.reset(executable.outputs.size())) return out_of_memory();
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    const Output& first = outputs[i];
    Output& whole = stacks[i];
    whole.byte_size = factor * first.byte_size;
    whole.data = allocate_aligned(whole.byte_size);
    if (whole.data == nullptr) return out_of_memory();
    for (std::size_t micro_batch = 0; micro_batch < factor; ++micro_batch) {
      const Output& part = outputs[micro_batch * stacks.size() + i];
      if (first.rank == INGOT_MAX_RANK ||
          !std::equal(first.dims, first.dims + first.rank, part.dims)) {
        return INGOT_FAIL(INGOT_UNSUPPORTED,
                          "output '%s': the micro-batches' shapes %s and %s do not make one array",
                          executable.outputs[i].name,
                          Text().append_shape(first.rank, first.dims).c_str(),
                          Text().append_shape(part.rank, part.dims).c_str());
      }
      std::memcpy(static_cast<std::byte*>(whole.data) + micro_batch * part.byte_size, part.data,
                  part.byte_size);
    }
    whole.dtype = first.dtype;
    whole.rank = first.rank + 1;
    whole.dims[0] = static_cast<std::int64_t>(factor);
    std::copy_n(first.dims, first.rank, whole.dims + 1);
  }
  outputs = std::move(stacks);
  return INGOT_OK;
}

}  // namespace

ingot_status start_trainer(const ingot_executable& executable, const TrainingArguments& arguments,
                           TrainerHandle& trainer) {
  const ingot_trainer_options options = {.size = sizeof options,
                                         .seed = arguments.seed.value_or(0)};
  ingot_trainer* created = nullptr;
  INGOT_TRY(ingot_trainer_create(&executable, &options, &created));
  trainer.reset(created);
  if (arguments.load != nullptr) INGOT_TRY(ingot_trainer_load(created, arguments.load));
  return arguments.learning_rate
             ? ingot_trainer_set_learning_rate(created, *arguments.learning_rate)
             : INGOT_OK;
}

ingot_status train(const ingot_executable& executable, ingot_trainer& trainer,
                   const TrainingArguments& arguments, const Array<NpyArray>& arrays,
                   Array<Output>& outputs) {
  if (arguments.save != nullptr) {
    INGOT_TRY(check_folder_of(arguments.save));
    cancel_on_interrupt();
  }
  const ingot_status status = take_steps(executable, trainer, arguments.steps, arrays, outputs);
  if (status != INGOT_CANCELLED) INGOT_TRY(status);
  if (arguments.save != nullptr) INGOT_TRY(ingot_trainer_save(&trainer, arguments.save));
  if (status == INGOT_CANCELLED) {
    return INGOT_FAIL(status, "interrupted after step %" PRId64 ", which is saved in '%s'",
                      ingot_trainer_steps(&trainer), arguments.save);
  }
  return ingot_accumulation_factor(&executable) > 1 ? stack(executable, outputs) : INGOT_OK;
}

}  // namespace ingot::runtime
