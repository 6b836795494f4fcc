// Python callables as a hosted backend. Everything needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "server/backends/backend.h"
#include "server/protocol/call.h"

namespace ingot::python {

/// Adds to the module what ingot._functions needs.
void bind_functions(nanobind::module_& module);

/// `instances` are of the class ingot._functions.Instance. The loader, and the backends that
/// it makes, may be called, copied and destroyed without the GIL.
server::BackendLoader function_loader(nanobind::list instances, bool strict);

/// Of the bound function that this thread or task is running; the default outside any.
/// `blocks` says whether this thread will wait for the call's answers.
server::Origin current_origin(bool blocks = true);

}  // namespace ingot::python
