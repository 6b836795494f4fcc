#include "server/http/handlers/handlers.h"
#include "server/http/json/control.h"
#include "server/http/json/documents.h"

namespace ingot::server::handlers {
namespace {

ModelManager::Done respond_when_done(const Call& call) {
  return [client = call.client](const std::optional<Error>& error) {
    client->respond(error ? error_response(*error) : HttpResponse{});
  };
}

}  // namespace

Answer repository_index(const Call& call) {
  return HttpResponse{.text = index_json(call.service.manager.index(decode_index(call.json())))};
}

Answer load_model(const Call& call) {
  call.service.manager.load(call.name, decode_load(call.json()), respond_when_done(call));
  return {};
}

Answer unload_model(const Call& call) {
  call.service.manager.unload(call.name, decode_unload(call.json()), respond_when_done(call));
  return {};
}

}  // namespace ingot::server::handlers
