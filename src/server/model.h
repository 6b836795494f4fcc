#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "ingot/tensor.h"

namespace ingot::server {

class Scheduler;

/// How a model's requests wait and are joined. Both limits count rows.
struct QueuePolicy {
  /// 0 runs every request alone and whole, and counts it as one row.
  std::int64_t max_batch_size = 32;
  std::int64_t max_queue_size = 65536;
};

/// One version of a model, ready to run. It does not change once it is in a repository.
struct Model {
  std::string name;
  std::int64_t version = 1;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  QueuePolicy policy;
  /// What in the model rules out batching, if anything does.
  std::string batching_obstacle;
  std::shared_ptr<Scheduler> scheduler;
};

}  // namespace ingot::server
