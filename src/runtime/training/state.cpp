#include "runtime/training/state.h"

#include <cmath>
#include <cstring>

namespace ingot::runtime {
namespace {

constexpr RandomState kFirstRandomState;

const std::byte* first_value(const TrainingPlan& plan, const StateTensor& tensor) {
  return plan.first_values.data() + tensor.file_offset;
}

}  // namespace

bool TrainingState::start(const TrainingPlan& plan) {
  for (Buffer& block : blocks_) {
    if (block.reserve(plan.state_bytes) == nullptr) return false;
  }
  for (const StateTensor& tensor : plan.state) {
    if (tensor.kind == INGOT_STATE_OPTIMIZER) {
      std::memset(live(tensor), 0, tensor.bytes);
    } else {
      std::memcpy(live(tensor), first_value(plan, tensor), tensor.bytes);
    }
  }
  return true;
}

bool is_learning_rate(double value) { return std::isfinite(value) && value >= 0; }

void bind_state_to_main(const TrainingPlan& plan, const TrainingState* state,
                        ingot_abi_tensor* records) {
  const std::span<const ingot_file_binding> reads = plan.main().reads;
  for (std::size_t i = plan.input_count; i < reads.size(); ++i) {
    if (reads[i].role == INGOT_ROLE_RANDOM) {
      records[i] = {state != nullptr ? &state->random : &kFirstRandomState, kRandomDims};
    } else {
      const StateTensor& tensor = plan.state[reads[i].index];
      records[i] = {state != nullptr ? state->live(tensor) : first_value(plan, tensor),
                    tensor.spec->dims};
    }
  }
}

}  // namespace ingot::runtime
