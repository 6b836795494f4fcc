#pragma once

#include <string>

#include "server/observability/machine.h"
#include "server/repository/repository.h"

namespace ingot::server {

/// The figures of every model and of the machine, in Prometheus's text format. Thread-safe.
class Metrics {
 public:
  [[nodiscard]] std::string text(const Repository& repository);

 private:
  CpuMeter cpu_;
};

}  // namespace ingot::server
