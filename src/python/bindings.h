#pragma once

#include <nanobind/nanobind.h>

#include "ingot/executable.h"

namespace ingot::python {

void bind_builder(nanobind::module_& module);
void bind_errors();
void bind_log(nanobind::module_& module);
void bind_executable(nanobind::module_& module);
void bind_compile(nanobind::module_& module);
void bind_session(nanobind::module_& module);

/// An `ingot.Executable`.
nanobind::object to_python(Executable executable);

}  // namespace ingot::python
