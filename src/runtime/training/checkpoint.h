// Writes and reads the files of <ingot/checkpoint.h>.
#pragma once

#include "runtime/training/state.h"

namespace ingot::runtime {

/// `threads` is the size of the Team that computes checksums.
ingot_status save_checkpoint(const TrainingPlan& plan, const TrainingState& state, const char* path,
                             int threads);
/// After a failure, only the spare block has changed.
ingot_status load_checkpoint(const TrainingPlan& plan, TrainingState& state, const char* path,
                             int threads);

}  // namespace ingot::runtime
