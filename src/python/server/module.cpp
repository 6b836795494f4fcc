#include "python/arrays.h"
#include "python/server/functions.h"

NB_MODULE(_native_server, module) {
  using namespace ingot::python;
  // It translates errors, and forwards the log.
  nanobind::module_::import_("ingot._native");
  import_numpy();
  bind_functions(module);
}
