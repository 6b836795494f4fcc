#include "python/arrays.h"
#include "python/server/bindings.h"
#include "python/server/functions.h"
#include "server/grpc/grpc_server.h"

NB_MODULE(_native_server, module) {
  using namespace ingot::python;
  // It translates errors, and forwards the log.
  nanobind::module_::import_("ingot._native");
  import_numpy();
  ingot::server::adopt_library_logs();
  bind_functions(module);
  bind_control(module);
  bind_calls(module);
}
