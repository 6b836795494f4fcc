#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <string>

#include "python/gil.h"

namespace ingot::python {

/// The class Server.
void bind_control(nanobind::module_& module);
/// The classes Answers and Doorbell.
void bind_calls(nanobind::module_& module);

/// A number or None, as Call::version.
inline std::string version_text(nanobind::handle version) {
  return version.is_none() ? "" : nanobind::str(version).c_str();
}

/// Calls `attempt`, without the GIL, until it returns true, and runs Python's signal handlers in
/// between. It is told how long it may wait.
void wait_interruptibly(const auto& attempt) {
  while (true) {
    {
      const ReleasedGil released;
      if (attempt(std::chrono::milliseconds(50))) return;
    }
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }
}

}  // namespace ingot::python
