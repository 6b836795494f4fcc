#pragma once

#include "fakes.h"
#include "server/protocol/service.h"

namespace ingot::server {

/// A real Service with no listener and no models, to which a test publishes its own.
struct EmptyService {
  ManualExecutor executor;
  Repository repository;
  ModelManager manager{{}, repository, executor, nullptr};
  Service service{.name = "test",
                  .strict_readiness = true,
                  .repository = repository,
                  .manager = manager,
                  .shared_memory = SharedMemory(true),
                  .tracer = Tracer({}),
                  .request_bytes = ByteBudget(1 << 30)};
};

}  // namespace ingot::server
