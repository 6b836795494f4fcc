#pragma once

#include <cstdint>
#include <vector>

#include "server/backends/backend.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/batch_queue.h"

namespace ingot::server {

/// How much a worker takes from a queue at once. Requests gain from company because they share the
/// reading of the weights, until their Backend::work_of adds up to 1. More only costs them time and
/// memory.
class TurnPolicy {
 public:
  explicit TurnPolicy(const BatchPolicy& policy);

  /// The next batch, if one is ready. If that is light and `cores_are_busy`, batches of other
  /// shapes follow it, for Backend::execute_together.
  [[nodiscard]] std::vector<std::vector<Job>> take(BatchQueue& queue, const Backend& backend,
                                                   bool cores_are_busy, Refusals& refusals) const;

 private:
  bool ends_batches_;
  std::int64_t most_batches_;
};

}  // namespace ingot::server
