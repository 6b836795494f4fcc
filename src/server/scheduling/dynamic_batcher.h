#pragma once

#include <memory>

#include "server/backends/backend.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// Whenever a worker is free, gives it the most urgent request that need not wait for company, and
/// the waiting ones of the same shapes. A request larger than a batch is split. `executor` must
/// outlive the requests.
std::shared_ptr<Scheduler> make_dynamic_batcher(std::shared_ptr<Backend> backend,
                                                BatchPolicy policy, Executor& executor);

}  // namespace ingot::server
