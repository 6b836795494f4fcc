// A request's tensors and parameters as Python objects, and back. Everything needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

#include "server/request.h"

namespace ingot::python {

/// Shares the tensor's memory and keeps it alive. BYTES becomes an array of `bytes` objects.
/// `writable` also promises that nothing but this array uses the memory from now on.
nanobind::object to_request_array(const Tensor& tensor, bool writable);

/// Whether this is the base of an array that to_request_array() made writable.
bool is_writable_request_memory(nanobind::handle base);

/// Shares the array's memory where it can, and keeps it alive. The tensor may be destroyed on any
/// thread, which never waits for the GIL. An array of objects, bytes or str becomes BYTES.
/// `role` and `name` are for messages.
Tensor share_array(nanobind::handle value, const char* role, const std::string& name);

/// Whether share_array() makes BYTES of this NumPy array.
bool holds_text(nanobind::handle array);

/// The memory of what to_plain_array() returned, valid while that is. Not for BYTES.
Tensor borrow_array(nanobind::handle array, const char* role, const std::string& name);

nanobind::dict to_dict(const server::Parameters& parameters);
/// None counts as an empty mapping.
server::Parameters to_parameters(nanobind::handle mapping);

}  // namespace ingot::python
