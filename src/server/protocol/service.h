#pragma once

#include <atomic>
#include <span>
#include <string>
#include <string_view>

#include "server/observability/metrics.h"
#include "server/observability/trace.h"
#include "server/protocol/byte_budget.h"
#include "server/protocol/shared_memory.h"
#include "server/repository/model_manager.h"
#include "server/repository/repository.h"

namespace ingot::server {

/// What the protocol offers, whichever front end carries it. Thread-safe.
struct Service {
  const std::string name;
  /// Whether the server is ready only while every model that it should serve is.
  const bool strict_readiness;
  const Repository& repository;
  ModelManager& manager;
  SharedMemory shared_memory;
  Tracer tracer;
  ByteBudget request_bytes;
  Metrics metrics;
  std::atomic<bool> draining = false;

  [[nodiscard]] bool ready() const;
  [[nodiscard]] bool model_ready(std::string_view model, std::string_view version) const;
  /// The models that a request for statistics means: an empty name or version stands for all.
  /// Throws Code::kNotFound.
  [[nodiscard]] Models select(std::string_view model, std::string_view version) const;
  /// As Tracer::update, but throws Code::kNotFound for an unknown model.
  TraceSettings update_trace(std::string_view model, const TraceSettings& changes);

  [[nodiscard]] static std::string_view version();
  [[nodiscard]] static std::span<const std::string_view> extensions();
};

}  // namespace ingot::server
