#include "server/scheduling/turn.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace ingot::server {
namespace {

/// A call with less work waits for its weights. Lockstep costs a little, so it is only for those.
constexpr double kLight = 0.3;

/// Whether the configuration leaves it to the server which batches are worth running.
bool wants_no_size(const BatchPolicy& policy) {
  return policy.preferred_sizes.empty() && policy.max_delay.count() == 0;
}

std::int64_t most_batches(const BatchPolicy& policy) {
  if (!wants_no_size(policy)) return 1;
  // Requests that the server would have joined if it could may still run in lockstep.
  const bool cannot_join = policy.max_batch_size == 0 && policy.size_is_default;
  return cannot_join ? kDefaultBatchSize : policy.max_batch_size;
}

}  // namespace

TurnPolicy::TurnPolicy(const BatchPolicy& policy)
    : ends_batches_(policy.size_is_default && wants_no_size(policy)),
      most_batches_(most_batches(policy)) {}

std::vector<std::vector<Job>> TurnPolicy::take(BatchQueue& queue, const Backend& backend,
                                               bool cores_are_busy, Refusals& refusals) const {
  std::vector<std::vector<Job>> batches;
  double work = 0;
  const auto admits = [&](const Request& request) {
    const double more = backend.work_of(request);
    const bool comes_closer = work + more / 2 <= 1;
    const bool gains = more > 0 && std::min(work, more) < kLight;
    const bool admitted =
        batches.empty() ? work == 0 || comes_closer || !ends_batches_ : gains && comes_closer;
    if (admitted) work += more;
    return admitted;
  };
  do {
    std::vector<Job> batch = queue.take_batch(refusals, std::ref(admits));
    if (batch.empty()) break;
    batches.push_back(std::move(batch));
  } while (cores_are_busy && work > 0 && std::ssize(batches) < most_batches_);
  return batches;
}

}  // namespace ingot::server
