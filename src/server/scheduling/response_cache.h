#pragma once

#include <cstddef>
#include <memory>

#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// The successful responses of all models that ask for it, least recently used first out.
/// Thread-safe.
class ResponseCache {
 public:
  explicit ResponseCache(std::size_t max_bytes);

  /// Answers from the cache what it can, and passes the rest to `scheduler`. The entries belong to
  /// the result and go with it, so a reloaded model starts with none.
  [[nodiscard]] std::shared_ptr<Scheduler> in_front_of(std::shared_ptr<Scheduler> scheduler) const;

 private:
  class Entries;
  class Front;
  std::shared_ptr<Entries> entries_;
};

}  // namespace ingot::server
