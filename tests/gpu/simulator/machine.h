// What all the stand-ins share: the machine's settings, contexts, handles, counters and refusals.
// One lock guards everything. `enter` takes it, and all else here and in the other headers needs
// it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

/// For INGOT_*_FUNCTIONS, so that a definition with another signature does not compile.
#define SIMULATOR_DECLARE(member, symbol, result, ...) result symbol(__VA_ARGS__);

namespace simulator {

/// The driver's. Each library turns them into its own.
enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureIsolation = 905,
};

/// Ends a call. `misuse` is null if a correct caller can meet it too, as with exhausted memory.
struct Refusal {
  Status status;
  const char* misuse = nullptr;
};

inline void require(bool condition, const char* misuse, Status status = kInvalidValue) {
  if (!condition) throw Refusal{status, misuse};
}

/// Runs the body of the API function `name`. A misuse is also printed, which fails the test even if
/// the caller ignores the status.
Status enter(const char* name, const std::function<void()>& body);

/// For what goes wrong in queued work, where no call can be refused.
[[noreturn]] void fault(const char* what);

struct Settings {
  int gpus;
  int capability;
  std::size_t memory_bytes;
  bool relu_drops_nan;
};

/// From the environment, at the first call.
const Settings& settings();
/// cuInit, which takes no lock. Until then, and in a child that is forked later, `enter` refuses.
Status initialize();

/// Mirrored in gpu_cases.py.
struct Counters {
  std::int64_t kernel_launches, matmuls, convolutions, graph_launches;
  std::int64_t bytes_to_gpu, bytes_from_gpu, bytes_on_gpu;
  std::int64_t allocations, live_allocations, live_bytes, live_pinned_allocations;
  std::int64_t live_ipc_mappings, live_graph_instances, live_handles;
};

Counters& counters();

/// The device's primary context.
void* context_of(int device);
void push_context(void* context);
void* pop_context();
/// Refuses if this thread has no context.
int current_device();

/// What a handle stands for.
struct Object {
  virtual ~Object() = default;
};

/// An object of the context that was current when it was made.
struct DeviceObject : Object {
  const int device = current_device();

  void require_current() const {
    require(device == current_device(), "an object of another context", kInvalidHandle);
  }
};

/// Handles are never reused, and do not point to anything.
void* add_handle(std::shared_ptr<Object> object);
std::shared_ptr<Object> find_object(const void* handle);
void remove_handle(const void* handle);

template <class T>
std::shared_ptr<T> find(const void* handle) {
  auto object = std::dynamic_pointer_cast<T>(find_object(handle));
  require(object != nullptr, "a handle that is null, destroyed or of another kind", kInvalidHandle);
  return object;
}

template <class T>
std::shared_ptr<T> destroy(const void* handle) {
  auto object = find<T>(handle);
  remove_handle(handle);
  return object;
}

/// Where a call is to store a result.
template <class T>
T& out(T* pointer) {
  require(pointer != nullptr, "no place for a result");
  return *pointer;
}

inline bool is_aligned(const void* pointer, std::size_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

}  // namespace simulator
