/* Trains with an executable that a training session has exported. Plain C, in the same library as
 * <ingot/runtime.h>, whose functions describe the executable's inputs and anchors.
 */
#ifndef INGOT_TRAINER_H_
#define INGOT_TRAINER_H_

#include "ingot/format.h"
#include "ingot/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How many micro-batches make a step. 0 if the executable does not train. */
size_t ingot_accumulation_factor(const ingot_executable* executable);

/* The tensors that training changes. Past the last, the spec is null and the kind 0. */
size_t ingot_state_count(const ingot_executable* executable);
const ingot_tensor_spec* ingot_state_spec(const ingot_executable* executable, size_t index);
int32_t ingot_state_kind_of(const ingot_executable* executable, size_t index);

/* The state of one run of training. Use it from one thread at a time. */
typedef struct ingot_trainer ingot_trainer;

/* These grow as ingot_open_options do. */
typedef struct ingot_trainer_options {
  size_t size;
  double learning_rate; /* finite and not negative */
  uint64_t seed;
  /* Nonzero runs a pipeline's stages one after another on the caller's thread, with the same
   * results, so that a profiler sees every kernel. */
  int64_t stages_in_turn;
} ingot_trainer_options;

/* Starts from the weights in the file. The executable must outlive the trainer. */
ingot_status ingot_trainer_create(const ingot_executable* executable,
                                  const ingot_trainer_options* options, ingot_trainer** trainer);
/* Destroying null does nothing. */
void ingot_trainer_destroy(ingot_trainer* trainer);

#define INGOT_WAITING_FOR_STAGE (-2)

/* One update. `inputs` and `outputs` hold those of each micro-batch in turn, so their counts are
 * the executable's times the accumulation factor, and `allocate_output` is given such an index.
 * After a failure, such as a gradient that is not finite, the trainer is as it was before.
 *
 * The options' callbacks run on the caller's thread only. A profiler sees INGOT_WHOLE_CALL once
 * around the step, and the kernels that this thread runs, numbered on from one program to the next
 * in the file's order. While stages overlap, that leaves out those of every stage but the first.
 * The profiler then also gets INGOT_WAITING_FOR_STAGE, with `finished` 0 and no mark to end it,
 * at least every 20 ms of a wait, which lets it cancel the step. */
ingot_status ingot_trainer_step(ingot_trainer* trainer, const ingot_input* inputs,
                                size_t input_count, ingot_output* outputs, size_t output_count,
                                const ingot_run_options* options);
/* As ingot_run, which uses the file's weights, but with the trainer's. */
ingot_status ingot_trainer_forward(const ingot_trainer* trainer, const ingot_input* inputs,
                                   size_t input_count, ingot_output* outputs, size_t output_count,
                                   const ingot_run_options* options);

/* The number of updates so far. */
int64_t ingot_trainer_steps(const ingot_trainer* trainer);
double ingot_trainer_learning_rate(const ingot_trainer* trainer);
ingot_status ingot_trainer_set_learning_rate(ingot_trainer* trainer, double learning_rate);

/* The elements of a state tensor, to read or write, until the next step or load. Null past the
 * last. */
void* ingot_trainer_state(ingot_trainer* trainer, size_t index);

/* A checkpoint holds the state, the number of updates, the learning rate and the random state.
 * <ingot/checkpoint.h> gives its layout.
 * Saving writes, syncs and renames. Loading refuses another model's, and then changes nothing. */
ingot_status ingot_trainer_save(const ingot_trainer* trainer, const char* path);
ingot_status ingot_trainer_load(ingot_trainer* trainer, const char* path);

#ifdef __cplusplus
}
#endif

#endif /* INGOT_TRAINER_H_ */
