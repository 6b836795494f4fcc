// A request's tensors and parameters as Python objects, and back. Everything needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "server/request.h"

namespace ingot::python {

/// Shares the tensor's memory and keeps it alive. BYTES becomes an array of `bytes` objects.
nanobind::object to_request_array(const Tensor& tensor, bool writable);

/// Shares the array's memory where it can, and keeps it alive. The tensor may be destroyed on any
/// thread, which never waits for the GIL. An array of objects, bytes or str becomes BYTES.
/// `role` and `name` are for messages.
Tensor share_array(nanobind::handle value, const char* role, const std::string& name);

nanobind::dict to_dict(const server::Parameters& parameters);
server::Parameters to_parameters(nanobind::handle mapping);

}  // namespace ingot::python
