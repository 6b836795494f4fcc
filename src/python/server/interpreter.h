// What the server's own threads need in order to use Python, and to outlive it.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace ingot::python {

/// Whether the interpreter is past its atexit handlers. A thread that asks for the GIL then never
/// gets it. Needs no GIL.
bool interpreter_has_ended();

/// Keeps this thread's Python state, and with it threading.local, until the thread ends. Needs the
/// GIL.
void keep_thread_state();

/// Calls with one argument or two. It may run for so long that the interpreter ends. Needs the GIL.
nanobind::object call_from_server_thread(nanobind::handle function, nanobind::handle first,
                                         nanobind::handle second = {});

/// A reference that may be copied and dropped on any thread, which never waits for the GIL. The
/// object is released by the next release_dropped(), and in a moment even if none comes.
using SharedObject = std::shared_ptr<PyObject>;

/// Needs the GIL.
SharedObject share(nanobind::object object);

/// Needs the GIL, and may run any Python code.
void release_dropped();

}  // namespace ingot::python
