#include "server/observability/custom_metrics.h"

namespace ingot::server {

CustomMetrics::CustomMetrics() = default;
CustomMetrics::~CustomMetrics() = default;

}  // namespace ingot::server
