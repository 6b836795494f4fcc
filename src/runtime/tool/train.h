// What ingot-run does with a training executable.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ingot/trainer.h"
#include "runtime/array.h"
#include "runtime/tool/npy.h"
#include "runtime/tool/output.h"

namespace ingot::runtime {

struct TrainingArguments {
  int steps = 0;
  std::optional<double> learning_rate;  ///< Overrides the checkpoint's.
  std::optional<std::uint64_t> seed;
  const char* load = nullptr;
  const char* save = nullptr;
};

struct TrainerDeleter {
  void operator()(ingot_trainer* trainer) const { ingot_trainer_destroy(trainer); }
};
using TrainerHandle = std::unique_ptr<ingot_trainer, TrainerDeleter>;

ingot_status start_trainer(const ingot_executable& executable, const TrainingArguments& arguments,
                           TrainerHandle& trainer);

/// Takes the steps and saves the checkpoint, as it does on SIGINT or SIGTERM before it fails.
///
/// An input with one axis more than the model's holds micro-batches, which the steps go round. The
/// outputs are the last step's, with such an axis if a step has several micro-batches.
ingot_status train(const ingot_executable& executable, ingot_trainer& trainer,
                   const TrainingArguments& arguments, const Array<NpyArray>& arrays,
                   Array<Output>& outputs);

}  // namespace ingot::runtime
