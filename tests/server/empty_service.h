#pragma once

#include "fakes.h"
#include "server/protocol/service.h"

namespace ingot::server {

/// A real Service with no listener and no models, to which a test publishes its own.
struct EmptyService {
  std::size_t max_queued_bytes = 1 << 30;
  ManualExecutor executor;
  Repository repository;
  ModelManager manager{{}, repository, executor, nullptr};
  Service service{.name = "test",
                  .strict_readiness = true,
                  .repository = repository,
                  .manager = manager,
                  .shared_memory = SharedMemory(true),
                  .tracer = Tracer({}),
                  .request_bytes = ByteBudget(max_queued_bytes)};
};

}  // namespace ingot::server
