#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "server/model.h"
#include "server/repository/repository.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

struct EnsembleStep {
  std::string model_name;
  /// Empty for the highest.
  std::string model_version;
  /// From the step's names for its tensors to the ensemble's.
  std::map<std::string, std::string> input_map;
  std::map<std::string, std::string> output_map;
};

struct EnsemblePolicy {
  std::vector<EnsembleStep> steps;
  /// The most requests that one step has with its model at once; 0 for the default.
  std::int64_t max_inflight_requests = 0;
  /// The most rows of unanswered requests.
  std::int64_t max_queue_size = kDefaultQueueSize;
};

/// Runs each step as soon as its inputs exist, on whichever model `repository` then has by that
/// name. Throws if the steps do not fit each other, the models they name or the signature of
/// `ensemble`, which is not kept. The other references must outlive the requests.
std::shared_ptr<Scheduler> make_ensemble(const Model& ensemble, const EnsemblePolicy& policy,
                                         const Repository& repository, Executor& executor);

}  // namespace ingot::server
