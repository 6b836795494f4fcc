// The stand-in for libcuda.so.1.
#include <cstdio>
#include <cstring>
#include <limits>

#include "grid.h"
#include "machine.h"
#include "memory.h"
#include "module.h"
#include "runtime/cuda/driver_api.h"
#include "stream.h"

namespace simulator {
namespace {

namespace api = ingot::runtime::cuda;

constexpr std::size_t kMostParameterBytes = 4096;

struct Event : DeviceObject {
  Mark mark;
};

struct Instance : DeviceObject {
  std::shared_ptr<const Graph> graph;
  Mark last_launch;
};

void check_device(int device) {
  if (device < 0 || device >= settings().gpus) throw Refusal{kInvalidDevice};
}

std::shared_ptr<Stream> own_stream(const void* handle) {
  auto stream = Stream::of(handle);
  stream->require_current();
  return stream;
}

/// Freeing waits for the work so far, which may use the memory.
void wait_and_release(Kind kind, void* address) {
  const int device = current_device();
  Stream::check_unsafe_call();
  Stream::drain(kind == Kind::kPinned ? std::nullopt : std::optional(device));
  release(kind, address);
}

void copy(void* to, const void* from, std::size_t size, Stream& stream) {
  std::byte* target = bytes_for_copy(to, size);
  const std::byte* source = bytes_for_copy(from, size);
  require(target + size <= source || source + size <= target, "the ranges of a copy overlap");
  const bool to_gpu = is_device_address(to);
  const bool from_gpu = is_device_address(from);
  Work work{[=] { std::memcpy(target, source, size); }, nullptr, static_cast<std::int64_t>(size)};
  if (to_gpu) work.counter = from_gpu ? &Counters::bytes_on_gpu : &Counters::bytes_to_gpu;
  if (from_gpu && !to_gpu) work.counter = &Counters::bytes_from_gpu;

  const bool waits = !to_gpu && (!from_gpu || allocation_at(to) == nullptr);
  const bool staged = allocation_at(from) == nullptr;
  if (staged || allocation_at(to) == nullptr) {
    stream.forbid_in_capture("a graph would keep an address in pageable memory");
  }
  if (staged && !waits) {
    work.run = [target, kept = std::vector(source, source + size)] {
      std::memcpy(target, kept.data(), kept.size());
    };
  }
  stream.queue(std::move(work));
  if (waits) stream.synchronize();
}

std::vector<std::int64_t> parameters_in(void** extra) {
  const void* buffer = nullptr;
  std::size_t size = 0;
  for (; extra != nullptr && *extra != reinterpret_cast<void*>(api::kParametersEnd); extra += 2) {
    const auto key = reinterpret_cast<std::uintptr_t>(extra[0]);
    require(key == api::kParametersPointer || key == api::kParametersSize, "an unknown extra");
    if (key == api::kParametersPointer) buffer = extra[1];
    if (key == api::kParametersSize) size = out(static_cast<std::size_t*>(extra[1]));
  }
  require(size % sizeof(std::int64_t) == 0 && size <= kMostParameterBytes,
          "the parameters are not whole words, or take more than 4 KiB");
  require(size == 0 || buffer != nullptr, "the parameters have no buffer");
  const auto* words = static_cast<const std::int64_t*>(buffer);
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  std::vector parameters(words, words + size / sizeof(std::int64_t));
  for (std::int64_t& word : parameters) word = translate_parameter(word);
  return parameters;
}

const char* describe(int status) {
  switch (status) {
    case kSuccess:
      return "no error";
    case kInvalidValue:
      return "invalid argument";
    case kOutOfMemory:
      return "out of memory";
    case kNotInitialized:
      return "initialization error";
    case kNoDevice:
      return "no CUDA-capable device is detected";
    case kInvalidDevice:
      return "invalid device ordinal";
    case kInvalidContext:
      return "invalid device context";
    case kInvalidPtx:
      return "a simulated GPU runs no PTX; compile with the option simulate_gpu";
    case kInvalidHandle:
      return "invalid resource handle";
    case kIllegalState:
      return "the operation cannot be performed in the present state";
    case kNotFound:
      return "named symbol not found";
    case kNotSupported:
      return "operation not supported";
    case kCaptureUnsupported:
      return "operation not permitted when stream is capturing";
    case kCaptureInvalidated:
      return "operation failed due to a previous error during capture";
    case kCaptureIsolation:
      return "dependency created on uncaptured work in another stream";
    default:
      return nullptr;
  }
}

}  // namespace

extern "C" {

INGOT_DRIVER_FUNCTIONS(SIMULATOR_DECLARE)

/// All are 0 before cuInit.
void simulator_read_counters(Counters* result) {
  *result = {};
  enter(__func__, [&] { *result = counters(); });
}

void simulator_spoil_next_capture(int count) {
  enter(__func__, [&] { Stream::spoil_next_capture(count); });
}

int cuInit(unsigned flags) { return flags == 0 ? initialize() : kInvalidValue; }

int cuGetErrorString(int status, const char** text) {
  *text = describe(status);
  return *text != nullptr ? kSuccess : kInvalidValue;
}

// Devices and contexts.

int cuDeviceGetCount(int* count) {
  return enter(__func__, [&] { out(count) = settings().gpus; });
}

int cuDeviceGet(int* device, int ordinal) {
  return enter(__func__, [&] {
    check_device(ordinal);
    out(device) = ordinal;
  });
}

int cuDeviceGetName(char* name, int size, int device) {
  return enter(__func__, [&] {
    check_device(device);
    require(size > 0, "no room for the name");
    std::snprintf(&out(name), size, "Simulated GPU %d", device);
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return enter(__func__, [&] {
    check_device(device);
    require(attribute == api::kCapabilityMajor || attribute == api::kCapabilityMinor,
            "this attribute is not simulated");
    const int capability = settings().capability;
    out(value) = attribute == api::kCapabilityMajor ? capability / 10 : capability % 10;
  });
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  return enter(__func__, [&] {
    check_device(device);
    out(bytes) = settings().memory_bytes;
  });
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
  return enter(__func__, [&] {
    check_device(device);
    out(context) = context_of(device);
  });
}

int cuCtxPushCurrent_v2(void* context) {
  return enter(__func__, [&] { push_context(context); });
}

int cuCtxPopCurrent_v2(void** context) {
  return enter(__func__, [&] {
    void* popped = pop_context();
    if (context != nullptr) *context = popped;
  });
}

int cuCtxSynchronize() { return enter(__func__, Stream::synchronize_context); }

// Memory.

int cuMemAlloc_v2(void** address, std::size_t size) {
  return enter(__func__, [&] {
    Stream::check_unsafe_call();
    out(address) = allocate(Kind::kDevice, size);
  });
}

int cuMemFree_v2(void* address) {
  return enter(__func__, [&] {
    if (address != nullptr) wait_and_release(Kind::kDevice, address);
  });
}

int cuMemHostAlloc(void** address, std::size_t size, unsigned flags) {
  return enter(__func__, [&] {
    require((flags & ~(api::kPortable | api::kMapped)) == 0, "these flags are not simulated");
    Stream::check_unsafe_call();
    out(address) = allocate(Kind::kPinned, size);
  });
}

int cuMemFreeHost(void* address) {
  return enter(__func__, [&] {
    if (address != nullptr) wait_and_release(Kind::kPinned, address);
  });
}

int cuMemHostGetDevicePointer_v2(void** mapped, void* address, unsigned flags) {
  return enter(__func__, [&] {
    current_device();
    require(flags == 0, "the flags must be 0");
    const Allocation* block = allocation_at(address);
    if (block == nullptr || block->kind != Kind::kPinned) throw Refusal{kInvalidValue};
    out(mapped) = address;
  });
}

int cuMemGetAddressRange_v2(void** start, std::size_t* size, void* address) {
  return enter(__func__, [&] {
    current_device();
    const Allocation* block = allocation_at(address);
    if (block == nullptr) throw Refusal{kNotFound};
    if (start != nullptr) *start = block->address;
    if (size != nullptr) *size = block->size;
  });
}

int cuMemcpyAsync(void* to, const void* from, std::size_t size, void* stream) {
  return enter(__func__, [&] {
    const auto queue = own_stream(stream);
    if (size > 0) copy(to, from, size, *queue);
  });
}

int cuMemsetD8Async(void* address, unsigned char value, std::size_t size, void* stream) {
  return enter(__func__, [&] {
    const auto queue = own_stream(stream);
    if (size == 0) return;
    std::byte* bytes = bytes_for_kernel(address, size);
    queue->queue({[=] { std::memset(bytes, value, size); }});
  });
}

int cuIpcGetMemHandle(IpcHandle* handle, void* address) {
  return enter(__func__, [&] {
    current_device();
    out(handle) = export_allocation(address);
  });
}

/// This driver is new enough to have the second version, which callers must then prefer.
int cuIpcOpenMemHandle(void** /*address*/, IpcHandle /*handle*/, unsigned /*flags*/) {
  return enter(__func__, [] { require(false, "only its _v2 counts how often a handle is open"); });
}

int cuIpcOpenMemHandle_v2(void** address, IpcHandle handle, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == api::kLazyPeerAccess, "the flags must ask for lazy peer access");
    out(address) = import_allocation(handle);
  });
}

int cuIpcCloseMemHandle(void* address) {
  return enter(__func__, [&] { wait_and_release(Kind::kImported, address); });
}

// Kernels.

int cuModuleLoadData(void** module, const void* image) {
  return enter(__func__, [&] {
    Stream::check_unsafe_call();
    out(module) = add_handle(std::make_shared<Module>(image));
  });
}

int cuModuleUnload(void* module) {
  return enter(__func__, [&] {
    find<Module>(module)->require_current();
    Stream::drain(current_device());
    destroy<Module>(module);
  });
}

int cuModuleGetFunction(void** function, void* module, const char* name) {
  return enter(__func__, [&] {
    const auto loaded = find<Module>(module);
    loaded->require_current();
    require(name != nullptr, "no name");
    out(function) = loaded->function(name);
  });
}

int cuLaunchKernel(void* function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                   unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** pointers, void** extra) {
  return enter(__func__, [&] {
    const auto found = find<Function>(function);
    found->require_current();
    require(blocks > 0 && blocks <= std::numeric_limits<int>::max(), "no blocks, or too many");
    require(threads > 0 && threads <= kMostThreads, "no threads, or more than 1024 in a block");
    require(threads % INGOT_WARP_THREADS == 0, "a block is not a whole number of warps");
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0 &&
                pointers == nullptr,
            "only one dimension, static shared memory and parameters in a buffer are simulated");
    auto run = [kept = std::weak_ptr(found), parameters = parameters_in(extra), blocks, threads] {
      const auto live = kept.lock();
      if (live == nullptr) fault("a graph runs a kernel whose module was unloaded");
      run_grid(live->kernel, parameters.data(), blocks, static_cast<int>(threads),
               live->number % 2 != 0);
    };
    own_stream(stream)->queue({std::move(run), &Counters::kernel_launches});
  });
}

// Streams and events.

int cuStreamCreate(void** stream, unsigned flags) {
  return enter(__func__, [&] {
    require(flags <= api::kNonBlocking, "unknown flags");
    out(stream) = add_handle(Stream::create(flags != api::kNonBlocking));
  });
}

int cuStreamDestroy_v2(void* stream) {
  return enter(__func__, [&] { destroy<Stream>(stream)->synchronize(); });
}

int cuStreamSynchronize(void* stream) {
  return enter(__func__, [&] { Stream::of(stream)->synchronize(); });
}

int cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return enter(__func__, [&] {
    require(flags == 0, "these flags are not simulated");
    const auto waiter = Stream::of(stream);
    waiter->forbid_in_capture("a graph would wait for work outside it", kCaptureIsolation);
    waiter->queue({[mark = find<Event>(event)->mark] { mark.reach(); }});
  });
}

int cuEventCreate(void** event, unsigned flags) {
  return enter(__func__, [&] {
    require((flags & ~api::kDisableTiming) == 0, "these flags are not simulated");
    out(event) = add_handle(std::make_shared<Event>());
  });
}

int cuEventDestroy_v2(void* event) {
  return enter(__func__, [&] { destroy<Event>(event); });
}

int cuEventRecord(void* event, void* stream) {
  return enter(__func__, [&] {
    const auto recorded = find<Event>(event);
    const auto queue = Stream::of(stream);
    require(recorded->device == queue->device, "the event is of another context", kInvalidHandle);
    queue->forbid_in_capture("events in graphs are not simulated");
    recorded->mark = queue->mark();
  });
}

// Graphs.

int cuStreamBeginCapture_v2(void* stream, int mode) {
  return enter(__func__, [&] { Stream::of(stream)->begin_capture(mode); });
}

int cuStreamEndCapture(void* stream, void** graph) {
  return enter(__func__, [&] {
    out(graph) = nullptr;
    *graph = add_handle(Stream::of(stream)->end_capture());
  });
}

int cuGraphInstantiate(void** instance, void* graph, void** /*failed_node*/, char* /*log*/,
                       std::size_t /*log_size*/) {
  return enter(__func__, [&] {
    auto made = std::make_shared<Instance>();
    made->graph = find<Graph>(graph);
    made->graph->require_current();
    out(instance) = add_handle(made);
    ++counters().live_graph_instances;
  });
}

int cuGraphDestroy(void* graph) {
  return enter(__func__, [&] { destroy<Graph>(graph); });
}

int cuGraphLaunch(void* instance, void* stream) {
  return enter(__func__, [&] {
    const auto launched = find<Instance>(instance);
    launched->require_current();
    const auto queue = own_stream(stream);
    queue->forbid_in_capture("a graph is launched during a capture");
    auto run = [graph = launched->graph, earlier = launched->last_launch] {
      earlier.reach();
      for (const Work& work : graph->work) work.run();
    };
    queue->queue({std::move(run), &Counters::graph_launches});
    launched->last_launch = queue->mark();
    for (const Work& work : launched->graph->work) {
      for (const auto bytes :
           {&Counters::bytes_to_gpu, &Counters::bytes_from_gpu, &Counters::bytes_on_gpu}) {
        if (work.counter == bytes) counters().*bytes += work.amount;
      }
    }
  });
}

int cuGraphExecDestroy(void* instance) {
  return enter(__func__, [&] {
    destroy<Instance>(instance);
    --counters().live_graph_instances;
  });
}

}  // extern "C"
}  // namespace simulator
