#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/buffer.h"
#include "runtime/training/plan.h"

namespace ingot::runtime {

/// What INGOT_ROLE_RANDOM reads.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t micro_batches = 0;
};

/// All that a checkpoint holds. The tensors have two blocks: a step or a load fills the spare one,
/// and takes effect by swapping them.
class TrainingState {
 public:
  /// Call once. Copies in the file's first values; false when memory runs out.
  [[nodiscard]] bool start(const TrainingPlan& plan);

  [[nodiscard]] std::byte* live(const StateTensor& tensor) const {
    return blocks_[live_].data() + tensor.offset;
  }
  [[nodiscard]] std::byte* spare(const StateTensor& tensor) const {
    return blocks_[1 - live_].data() + tensor.offset;
  }
  void swap() { live_ = 1 - live_; }

  std::int64_t steps = 0;
  double learning_rate = 0;
  RandomState random;

 private:
  Buffer blocks_[2];
  int live_ = 0;
};

bool is_learning_rate(double value);

/// Fills the records of those inputs of "main" that follow the model's. A null `state` stands for
/// the file's first values.
void bind_state_to_main(const TrainingPlan& plan, const TrainingState* state,
                        ingot_abi_tensor* records);

}  // namespace ingot::runtime
