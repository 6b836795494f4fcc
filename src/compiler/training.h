// From a model and the options of training to the programs and the state of its executable.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/compile_protocol.h"
#include "passes/passes.h"
#include "passes/training/update.h"

namespace ingot::compiler {

/// What a file that trains holds besides its programs.
struct Training {
  std::string identity;
  std::size_t stage_count = 1;
  std::size_t accumulation_factor = 1;
  std::size_t stash_count = 0;
  std::vector<passes::StateTensor> state;
  /// The first values of the leading tensors of `state`: all but the optimiser's.
  std::vector<Tensor> values;
};

/// Returns the programs in the file's order, as primitives, and fills in `training`.
std::vector<passes::Program> training_programs(const CompileRequest& request,
                                               const Switches& switches,
                                               const passes::Observer& observer,
                                               Training& training);

}  // namespace ingot::compiler
