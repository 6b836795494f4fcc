#include "server/http/handlers/handlers.h"
#include "server/http/json/control.h"
#include "server/http/json/documents.h"

namespace ingot::server::handlers {

Answer region_status(const Call& call) {
  return HttpResponse{.text = regions_json(call.service.shared_memory.status(call.name))};
}

Answer register_region(const Call& call) {
  call.service.shared_memory.add(decode_region(call.json(), call.name));
  return HttpResponse{};
}

Answer unregister_region(const Call& call) {
  call.service.shared_memory.remove(call.name);
  return HttpResponse{};
}

// Clients clear and list both kinds of region as a matter of course.
Answer no_cuda_regions(const Call&) { return HttpResponse{.text = regions_json({})}; }

Answer unregister_cuda_regions(const Call&) { return HttpResponse{}; }

Answer refuse_cuda_region(const Call&) { refuse_cuda_shared_memory(); }

}  // namespace ingot::server::handlers
