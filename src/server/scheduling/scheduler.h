#pragma once

#include <cstddef>

#include "server/request.h"

namespace ingot::server {

/// Decides when, and with which others, each request of one model version reaches its backend.
/// Thread-safe.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  /// Never blocks: a job that cannot be queued is failed at once.
  virtual void enqueue(Job job) = 0;
  /// How many requests have yet to start.
  [[nodiscard]] virtual std::size_t waiting() const = 0;

  /// Why it cannot answer now, such as a worker's death; empty if it can. Never blocks.
  [[nodiscard]] virtual std::string unready_reason() const { return {}; }

  /// Whether any sequence has started here and not ended. Each pins its Model meanwhile.
  [[nodiscard]] virtual bool has_sequences() const { return false; }
  [[nodiscard]] virtual bool holds(const SequenceId&) const { return false; }
  /// One of the sequence's requests will never come here: it ends after those that have.
  virtual void abandon(const SequenceId&) {}

  /// The names of the models that it sends requests to.
  [[nodiscard]] virtual std::vector<std::string> callees() const { return {}; }

  /// The server is stopping: from now on, no request waits for others to arrive, a sequence no
  /// longer pins its model, and an idle one gives way to any that waits.
  virtual void drain() {}
};

}  // namespace ingot::server
