// The part of NVIDIA's driver API that Ingot calls, so that building needs no toolkit. Handles and
// addresses are void*, and enumerations int. A test checks all of it against <cuda.h>, and each
// constant against the name in its comment.
#pragma once

#include <cstddef>

namespace ingot::runtime::cuda {

struct IpcHandle {  // CUipcMemHandle
  char bytes[64];
};

constexpr int kOutOfMemory = 2;              // CUDA_ERROR_OUT_OF_MEMORY
constexpr int kNoDevice = 100;               // CUDA_ERROR_NO_DEVICE
constexpr int kUnsupportedPtxVersion = 222;  // CUDA_ERROR_UNSUPPORTED_PTX_VERSION
constexpr int kCapabilityMajor = 75;         // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
constexpr int kCapabilityMinor = 76;         // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
constexpr unsigned kPortable = 1;            // CU_MEMHOSTALLOC_PORTABLE
constexpr unsigned kMapped = 2;              // CU_MEMHOSTALLOC_DEVICEMAP
constexpr unsigned kLazyPeerAccess = 1;      // CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
constexpr unsigned kNonBlocking = 1;         // CU_STREAM_NON_BLOCKING
constexpr unsigned kDisableTiming = 2;       // CU_EVENT_DISABLE_TIMING
constexpr int kRelaxedCapture = 2;           // CU_STREAM_CAPTURE_MODE_RELAXED
constexpr unsigned kParametersEnd = 0;       // CU_LAUNCH_PARAM_END_AS_INT
constexpr unsigned kParametersPointer = 1;   // CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT
constexpr unsigned kParametersSize = 2;      // CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT

// X(member, symbol, result, parameters...). All are in the driver of CUDA 10.2.
#define INGOT_DRIVER_FUNCTIONS(X)                                                         \
  X(init, cuInit, int, unsigned)                                                          \
  X(error_string, cuGetErrorString, int, int, const char**)                               \
  X(device_count, cuDeviceGetCount, int, int*)                                            \
  X(device, cuDeviceGet, int, int*, int)                                                  \
  X(device_name, cuDeviceGetName, int, char*, int, int)                                   \
  X(device_attribute, cuDeviceGetAttribute, int, int*, int, int)                          \
  X(device_memory, cuDeviceTotalMem_v2, int, std::size_t*, int)                           \
  X(retain_context, cuDevicePrimaryCtxRetain, int, void**, int)                           \
  X(push_context, cuCtxPushCurrent_v2, int, void*)                                        \
  X(pop_context, cuCtxPopCurrent_v2, int, void**)                                         \
  X(wait_for_context, cuCtxSynchronize, int, void)                                        \
  X(allocate, cuMemAlloc_v2, int, void**, std::size_t)                                    \
  X(free, cuMemFree_v2, int, void*)                                                       \
  X(allocate_pinned, cuMemHostAlloc, int, void**, std::size_t, unsigned)                  \
  X(free_pinned, cuMemFreeHost, int, void*)                                               \
  X(map_pinned, cuMemHostGetDevicePointer_v2, int, void**, void*, unsigned)               \
  X(allocation_of, cuMemGetAddressRange_v2, int, void**, std::size_t*, void*)             \
  X(copy, cuMemcpyAsync, int, void*, const void*, std::size_t, void*)                     \
  X(fill, cuMemsetD8Async, int, void*, unsigned char, std::size_t, void*)                 \
  X(export_ipc, cuIpcGetMemHandle, int, IpcHandle*, void*)                                \
  X(open_ipc, cuIpcOpenMemHandle, int, void**, IpcHandle, unsigned)                       \
  X(close_ipc, cuIpcCloseMemHandle, int, void*)                                           \
  X(load_module, cuModuleLoadData, int, void**, const void*)                              \
  X(unload_module, cuModuleUnload, int, void*)                                            \
  X(find_kernel, cuModuleGetFunction, int, void**, void*, const char*)                    \
  X(launch, cuLaunchKernel, int, void*, unsigned, unsigned, unsigned, unsigned, unsigned, \
    unsigned, unsigned, void*, void**, void**)                                            \
  X(create_stream, cuStreamCreate, int, void**, unsigned)                                 \
  X(destroy_stream, cuStreamDestroy_v2, int, void*)                                       \
  X(wait_for_stream, cuStreamSynchronize, int, void*)                                     \
  X(await_event, cuStreamWaitEvent, int, void*, void*, unsigned)                          \
  X(create_event, cuEventCreate, int, void**, unsigned)                                   \
  X(destroy_event, cuEventDestroy_v2, int, void*)                                         \
  X(record_event, cuEventRecord, int, void*, void*)                                       \
  X(begin_capture, cuStreamBeginCapture_v2, int, void*, int)                              \
  X(end_capture, cuStreamEndCapture, int, void*, void**)                                  \
  X(instantiate, cuGraphInstantiate, int, void**, void*, void**, char*, std::size_t)      \
  X(destroy_graph, cuGraphDestroy, int, void*)                                            \
  X(replay, cuGraphLaunch, int, void*, void*)                                             \
  X(destroy_instance, cuGraphExecDestroy, int, void*)

}  // namespace ingot::runtime::cuda
