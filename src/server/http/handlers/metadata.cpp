#include <fmt/format.h>

#include "server/http/handlers/handlers.h"
#include "server/http/json/documents.h"

namespace ingot::server::handlers {

Answer server_live(const Call&) { return HttpResponse{}; }

Answer server_ready(const Call& call) {
  if (call.service.ready()) return HttpResponse{};
  return error_response(400, call.service.draining
                                 ? "the server is stopping"
                                 : "a model is not ready: POST /v2/repository/index says which");
}

Answer server_metadata(const Call& call) {
  return HttpResponse{.text = server_metadata_json(call.service)};
}

Answer model_ready(const Call& call) {
  if (call.service.model_ready(call.name, call.version)) return HttpResponse{};
  return error_response(400, fmt::format("model '{}'{}{} is not ready", call.name,
                                         call.version.empty() ? "" : " version ", call.version));
}

Answer model_metadata(const Call& call) {
  const Repository& repository = call.service.repository;
  const std::shared_ptr<const Model> model = repository.find(call.name, call.version);
  // As under Triton, a request for one version lists only that.
  const Models versions = call.version.empty() ? repository.versions(call.name) : Models{model};
  return HttpResponse{.text = model_metadata_json(*model, versions)};
}

Answer model_config(const Call& call) {
  return HttpResponse{.text = call.service.repository.find(call.name, call.version)->config_json};
}

}  // namespace ingot::server::handlers
