#pragma once

#include <Python.h>
#include <unistd.h>

namespace ingot::python {

/// Takes the GIL back. Python before 3.14 ends a daemon thread that asks for it during shutdown by
/// unwinding its stack, which would abort the process; so the thread stops here instead.
inline void restore_thread(PyThreadState* thread) noexcept {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

/// Lets other Python threads run while it exists.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { restore_thread(thread_); }

 private:
  PyThreadState* thread_;
};

/// Holds the GIL while it exists, on any thread.
class HeldGil {
 public:
  HeldGil() noexcept {
    try {
      state_ = PyGILState_Ensure();
    } catch (...) {
      while (true) pause();
    }
  }
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

}  // namespace ingot::python
