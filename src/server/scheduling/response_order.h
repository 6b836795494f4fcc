#pragma once

#include <memory>

#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// Holds back the responses of `scheduler` until every request that came earlier has its final one.
/// Only a request that is turned away (Code::kUnavailable or kCancelled) hears so at once.
/// `scheduler` must keep no sequences.
std::shared_ptr<Scheduler> with_ordered_responses(std::shared_ptr<Scheduler> scheduler);

}  // namespace ingot::server
