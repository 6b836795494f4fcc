#pragma once

#include <span>
#include <string>
#include <vector>

#include "ingot/training_options.h"
#include "passes/training/program.h"

namespace ingot::passes {

struct StateTensor {
  std::string name;
  graph::Type type;
  ingot_state_kind kind;
};

/// The program that clips the gradients and applies the optimiser to each weight in `state`, to
/// which it adds the optimiser's own tensors.
Program make_update(std::vector<StateTensor>& state, const TrainingOptions& options);

}  // namespace ingot::passes
