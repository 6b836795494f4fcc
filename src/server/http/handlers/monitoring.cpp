#include "server/http/handlers/handlers.h"
#include "server/http/json/control.h"
#include "server/http/json/documents.h"
#include "server/observability/log_settings.h"

namespace ingot::server::handlers {

Answer statistics(const Call& call) {
  return HttpResponse{.text = statistics_json(call.service.select(call.name, call.version))};
}

Answer trace_settings(const Call& call) {
  return HttpResponse{.text = trace_settings_json(call.service.update_trace(call.name, {}))};
}

Answer update_trace(const Call& call) {
  const TraceSettings changes = decode_trace_settings(call.json());
  return HttpResponse{.text = trace_settings_json(call.service.update_trace(call.name, changes))};
}

Answer log_settings(const Call&) {
  return HttpResponse{.text = log_settings_json(update_log_settings({}))};
}

Answer update_log(const Call& call) {
  const Parameters changes = decode_log_settings(call.json());
  return HttpResponse{.text = log_settings_json(update_log_settings(changes))};
}

Answer metrics(const Call& call) {
  return HttpResponse{.text = call.service.metrics.text(call.service.repository),
                      .content_type = "text/plain; version=0.0.4; charset=utf-8",
                      .compressible = true};
}

}  // namespace ingot::server::handlers
