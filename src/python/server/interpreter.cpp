#include "python/server/interpreter.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "python/gil.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// Stops the thread where Python would end it by unwinding, as restore_thread() does. `action`
/// calls only C.
auto without_unwinding(const auto& action) noexcept {
  try {
    return action();
  } catch (...) {
    while (true) pause();
  }
}

/// The references that threads without the GIL have dropped. A busy server releases them as it
/// goes, so a thread of this class's only sweeps up what an idle one leaves. Never destroyed.
class Dropped {
 public:
  Dropped() {
    std::thread([this] { sweep(); }).detach();
  }

  void add(PyObject* object) {
    const std::lock_guard lock(mutex_);
    objects_.push_back(object);
    any_ = true;
    if (!std::exchange(sweeping_, true)) needed_.notify_one();
  }

  void release() {
    if (!any_) return;
    std::vector<PyObject*> objects;
    {
      const std::lock_guard lock(mutex_);
      objects.swap(objects_);
      any_ = false;
    }
    for (PyObject* object : objects) without_unwinding([&] { Py_DECREF(object); });
  }

 private:
  void sweep() {
    // Long enough that a busy server seldom has to wake this thread, or share the GIL with it.
    constexpr std::chrono::milliseconds kDelay(20);
    pthread_setname_np(pthread_self(), "ingot-release");
    while (true) {
      {
        std::unique_lock lock(mutex_);
        sweeping_ = !objects_.empty();
        needed_.wait(lock, [&] { return sweeping_; });
      }
      std::this_thread::sleep_for(kDelay);
      if (interpreter_has_ended()) return;
      if (!any_) continue;
      const HeldGil gil;
      release();
    }
  }

  std::mutex mutex_;
  std::condition_variable needed_;
  std::vector<PyObject*> objects_;
  std::atomic<bool> any_ = false;
  bool sweeping_ = false;
};

/// Null until something is shared. Guarded by the GIL.
Dropped* dropped = nullptr;

struct KeptThreadState {
  KeptThreadState() { PyGILState_Ensure(); }
  KeptThreadState(const KeptThreadState&) = delete;
  KeptThreadState& operator=(const KeptThreadState&) = delete;
  ~KeptThreadState() {
    if (interpreter_has_ended()) return;
    const HeldGil gil;
    PyGILState_Release(PyGILState_LOCKED);
  }
};

}  // namespace

bool interpreter_has_ended() {
#if PY_VERSION_HEX >= 0x030D0000
  return Py_IsFinalizing() != 0;
#else
  return _Py_IsFinalizing() != 0;
#endif
}

void keep_thread_state() { thread_local const KeptThreadState kept; }

nb::object call_from_server_thread(nb::handle function, nb::handle first, nb::handle second) {
  PyObject* result = without_unwinding([&] {
    return PyObject_CallFunctionObjArgs(function.ptr(), first.ptr(), second.ptr(), nullptr);
  });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

SharedObject share(nb::object object) {
  if (dropped == nullptr) {
    // A child process has none of the threads.
    [[maybe_unused]] static const int once =
        pthread_atfork(nullptr, nullptr, [] { dropped = nullptr; });
    dropped = new Dropped;
  }
  return {object.release().ptr(), [list = dropped](PyObject* last) { list->add(last); }};
}

void release_dropped() {
  if (dropped != nullptr) dropped->release();
}

}  // namespace ingot::python
