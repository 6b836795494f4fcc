// One run of a session.
#pragma once

#include "engine/step/batch_runner.h"
#include "ingot/data_flow.h"
#include "ingot/step_io.h"

namespace ingot::step {

/// The runner's outputs are the anchors of `flow`, in order.
void run(BatchRunner& runner, const DataFlow& flow, const StepIO& io);
void run(BatchRunner& runner, const DataFlow& flow, const StepIOCallback& io);

}  // namespace ingot::step
