#include "runtime/cuda/driver.h"

#include <algorithm>

namespace ingot::runtime::cuda {
namespace {

struct Context {
  Once retained;
  void* handle = nullptr;
};

constinit Once opened;
constinit Driver functions;
constinit int gpu_count = 0;
constinit bool forked = false;
constinit Context contexts[kMaxGpus];
constinit pthread_mutex_t capturing = PTHREAD_MUTEX_INITIALIZER;

ingot_status load_driver() {
  Library library;
  INGOT_TRY(library.open("NVIDIA's driver", {"libcuda.so.1"},
                         "Install it, or in a container pass the GPU through"));
  INGOT_DRIVER_FUNCTIONS(INGOT_FIND_FUNCTION)
  // CUDA 11's version counts how often a handle is open. An older driver keeps the first.
  static_cast<void>(library.find("cuIpcOpenMemHandle_v2", functions.open_ipc));
  const int started = functions.init(0);
  if (started != kNoDevice) {
    if (checked("start NVIDIA's driver", started) != INGOT_OK) return INGOT_UNSUPPORTED;
    INGOT_TRY_DRIVER("count the GPUs", device_count(&gpu_count));
  }
  if (gpu_count == 0) {
    return INGOT_FAIL(INGOT_UNSUPPORTED,
                      "NVIDIA's driver finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  gpu_count = std::min(gpu_count, kMaxGpus);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return INGOT_OK;
}

ingot_status open_driver() {
  if (forked) {
    return INGOT_FAIL(INGOT_UNSUPPORTED,
                      "a GPU cannot be used after fork, as the parent had used one. Start the "
                      "process afresh, as Python's 'spawn' does");
  }
  return opened.ensure(load_driver);
}

ingot_status find_device(int number, int& device) {
  INGOT_TRY(open_driver());
  if (number < 0 || number >= gpu_count) {
    return INGOT_FAIL(INGOT_UNSUPPORTED, "there is no GPU %d: this machine has %d, numbered from 0",
                      number, gpu_count);
  }
  return checked("find the GPU", functions.device(&device, number));
}

}  // namespace

const Driver& driver() { return functions; }
bool is_forked() { return forked; }
pthread_mutex_t& capture_mutex() { return capturing; }

ingot_status checked(const char* action, int result) {
  if (result == 0) return INGOT_OK;
  const char* text = nullptr;
  if (functions.error_string(result, &text) != 0) text = "an unknown error";
  if (result == kOutOfMemory) {
    return INGOT_FAIL(INGOT_UNAVAILABLE, "cannot %s: the GPU is out of memory", action);
  }
  if (result == kUnsupportedPtxVersion) {
    return INGOT_FAIL(INGOT_UNSUPPORTED, "cannot %s: NVIDIA's driver is too old. Upgrade it",
                      action);
  }
  return INGOT_FAIL(INGOT_INTERNAL, "cannot %s: %s (CUDA error %d)", action, text, result);
}

int any_gpu() {
  for (int number = 0; number < kMaxGpus; ++number) {
    if (contexts[number].retained.done()) return number;
  }
  return 0;
}

ingot_status OnGpu::enter(int number) {
  int device = 0;
  if (forked || number < 0 || number >= kMaxGpus || !contexts[number].retained.done()) {
    INGOT_TRY(find_device(number, device));
  }
  Context& context = contexts[number];
  INGOT_TRY(context.retained.ensure(
      [&] { return checked("start the GPU", functions.retain_context(&context.handle, device)); }));
  INGOT_TRY_DRIVER("use the GPU", push_context(context.handle));
  entered_ = true;
  return INGOT_OK;
}

OnGpu::~OnGpu() {
  void* left = nullptr;
  if (entered_) functions.pop_context(&left);
}

ingot_status synchronize(int number) {
  OnGpu gpu;
  INGOT_TRY(gpu.enter(number));
  const Lock lock(capturing);
  return checked("wait for the GPU", functions.wait_for_context());
}

}  // namespace ingot::runtime::cuda

using namespace ingot::runtime::cuda;

ingot_status ingot_gpu_count(int32_t* count) {
  *count = 0;
  INGOT_TRY(open_driver());
  *count = gpu_count;
  return INGOT_OK;
}

ingot_status ingot_describe_gpu(int32_t number, ingot_gpu_info* info) {
  constexpr const char* kAction = "describe the GPU";
  int device = 0;
  INGOT_TRY(find_device(number, device));
  int major = 0;
  int minor = 0;
  std::size_t bytes = 0;
  INGOT_TRY_DRIVER(kAction, device_name(info->name, sizeof info->name, device));
  INGOT_TRY_DRIVER(kAction, device_attribute(&major, kCapabilityMajor, device));
  INGOT_TRY_DRIVER(kAction, device_attribute(&minor, kCapabilityMinor, device));
  INGOT_TRY_DRIVER(kAction, device_memory(&bytes, device));
  info->capability = major * 10 + minor;
  info->memory_bytes = bytes;
  return INGOT_OK;
}
