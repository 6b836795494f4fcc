#pragma once

#include <string>

#include "server/observability/custom_metrics.h"
#include "server/observability/machine.h"
#include "server/repository/repository.h"

namespace ingot::server {

/// The figures of every model and of the machine, in Prometheus's text format. Thread-safe.
class Metrics {
 public:
  [[nodiscard]] std::string text(const Repository& repository);
  /// Those that models define, which text() includes.
  [[nodiscard]] CustomMetrics& custom() { return custom_; }

 private:
  CustomMetrics custom_;
  CpuMeter cpu_;
};

}  // namespace ingot::server
