#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <unordered_map>

#include "server/backends/python/frame_writer.h"
#include "server/backends/python/loans.h"
#include "server/backends/python/message.h"
#include "server/backends/python/nested_calls.h"
#include "server/backends/python/open_jobs.h"
#include "server/observability/custom_metrics.h"

namespace ingot::server {

/// What one worker asks of the server. Use it from one thread at a time.
class Queries {
 public:
  /// The references must outlive it. `killable` says that the server can end the worker, which may
  /// then be trusted with a block of another's arena.
  Queries(const InstanceContext& context, const OpenJobs& jobs, std::shared_ptr<Loans> loans,
          std::shared_ptr<FrameWriter> replies, bool killable);

  /// Models may be called only between `initialize` and `finalize`.
  void allow_calls(bool allowed) { calls_allowed_ = allowed; }
  /// Acts on a query, or on a message about an earlier one. It waits only for a model that is
  /// loaded on the loading thread. Throws if the message breaks the protocol.
  void handle(Message& message, std::span<const std::byte> payload);
  /// Cancels the calls, and lets go of the metrics.
  void end();

 private:
  void infer(Message& query, std::span<const std::byte> payload);
  void load_or_unload(Message& query, std::span<const std::byte> payload);

  // These fill in the reply, or throw its error.
  void allocate(const Message& query, Frame& reply);
  void is_cancelled(const Message& query, Frame& reply);
  void is_ahead(const Message& query, Frame& reply);
  void is_model_ready(const Message& query, Frame& reply);
  void check_family(const Message& query, Frame& reply);
  void make_metric(const Message& query, Frame& reply);
  void update_metric(const Message& query, Frame& reply);

  [[nodiscard]] Service& service() const;
  [[nodiscard]] CustomMetrics& custom_metrics();

  const InstanceContext& context_;
  const OpenJobs& jobs_;
  const std::shared_ptr<Loans> loans_;
  const std::shared_ptr<FrameWriter> replies_;
  const std::shared_ptr<NestedCalls> calls_;
  const bool killable_;
  bool calls_allowed_ = false;

  /// For a model that defines metrics as it is imported, while there is no service.
  std::unique_ptr<CustomMetrics> unreported_;
  std::unordered_map<std::uint64_t, std::shared_ptr<CustomMetric>> metrics_;
  std::uint64_t last_metric_ = 0;
};

}  // namespace ingot::server
