// The stand-in for libcudnn.so.9. It has no engine that fuses steps into a dilated convolution, so
// that callers' other way is taken too.
#include <algorithm>

#include "dnn_descriptor.h"
#include "dnn_graph.h"
#include "machine.h"
#include "memory.h"
#include "stream.h"

namespace simulator {
namespace {

constexpr int kDnnNotInitialized = 1001;   // CUDNN_STATUS_NOT_INITIALIZED
constexpr int kDnnBadParameter = 2000;     // CUDNN_STATUS_BAD_PARAM
constexpr int kDnnNotSupported = 3000;     // CUDNN_STATUS_NOT_SUPPORTED
constexpr int kDnnExecutionFailed = 5000;  // CUDNN_STATUS_EXECUTION_FAILED
constexpr std::size_t kLibraryBytes = 256 << 10;
constexpr std::int64_t kWorkspaceBytes = 4096;
constexpr std::size_t kWorkspaceAlignment = 16;

bool refuses_plans = false;

struct Library : DeviceObject {
  void* stream = nullptr;
  void* memory = allocate(Kind::kDevice, kLibraryBytes);
};

int enter_dnn(const char* name, const std::function<void()>& body) {
  switch (enter(name, body)) {
    case kSuccess:
      return 0;
    case kNotInitialized:
      return kDnnNotInitialized;
    case kOutOfMemory:
      return dnn::kOutOfGpuMemory;
    case kNotSupported:
      return kDnnNotSupported;
    case kCaptureInvalidated:
      return kDnnExecutionFailed;
    default:
      return kDnnBadParameter;
  }
}

std::shared_ptr<Descriptor> find_finalized(const void* handle) {
  auto descriptor = find<Descriptor>(handle);
  require(descriptor->finalized, "a descriptor is used before it is finalised");
  return descriptor;
}

void inherit(Descriptor& heir, const Descriptor& from) {
  heir.graph = from.graph;
  heir.engine = from.engine;
}

void finalize(Descriptor& descriptor) {
  descriptor.check_complete();
  switch (descriptor.kind) {
    case dnn::kTensor:
      static_cast<void>(Tensor(descriptor));
      break;
    case dnn::kGraph:
      find<Library>(descriptor.value<void*>(dnn::kGraphHandle))->require_current();
      descriptor.graph = std::make_shared<OperationGraph>(descriptor.parts(dnn::kGraphOperations));
      break;
    case dnn::kHeuristic:
      inherit(descriptor, descriptor.part(dnn::kHeuristicGraph));
      break;
    case dnn::kConfig:
      inherit(descriptor, descriptor.part(dnn::kConfigEngine));
      break;
    case dnn::kEngine:
      require(false, "only engines from a heuristic are simulated");
      break;
    case dnn::kPlan:
      if (refuses_plans) throw Refusal{kNotSupported};
      find<Library>(descriptor.value<void*>(dnn::kPlanHandle))->require_current();
      inherit(descriptor, descriptor.part(dnn::kPlanConfig));
      break;
    case dnn::kPack:
      require(descriptor.list(dnn::kPackIds).size() == descriptor.list(dnn::kPackPointers).size(),
              "a pack has not one pointer for each id");
      break;
    default:
      break;
  }
  descriptor.finalized = true;
}

std::vector<Engine> engines_for(const Descriptor& heuristic) {
  const OperationGraph& graph = *heuristic.graph;
  const bool dilated = std::ranges::any_of(graph.axes, [](auto axis) { return axis.dilation > 1; });
  if (dilated && !graph.steps.empty()) return {};
  if (heuristic.value<int>(dnn::kHeuristicMode) == dnn::kFallback) return {Engine::kPlain};
  return {Engine::kTensorCores, Engine::kWinograd, Engine::kPlain};
}

std::vector<int> notes_of(Engine engine) {
  if (engine == Engine::kPlain) return {};
  return {engine == Engine::kTensorCores ? dnn::kTensorCores : dnn::kWinograd};
}

/// The arguments of cudnnBackendGetAttribute. With no room, it only counts.
struct Query {
  int type;
  std::int64_t room;
  std::int64_t* count;
  void* values;

  /// Returns how many values to store.
  [[nodiscard]] std::size_t accept(int expected_type, std::int64_t available) const {
    require(type == expected_type, "the attribute has another type");
    require(room == 0 || (room > 0 && values != nullptr), "no place for the values");
    if (count != nullptr) *count = room == 0 ? available : std::min(room, available);
    return std::min(room, available);
  }

  template <class T>
  void answer(int expected_type, const std::vector<T>& all) const {
    std::copy_n(all.begin(), accept(expected_type, std::ssize(all)), static_cast<T*>(values));
  }

  /// Fills descriptors that the caller has made.
  void answer(int kind, const Descriptor& from, const std::vector<Engine>& engines) const {
    const std::size_t filled = accept(dnn::kOfDescriptor, std::ssize(engines));
    for (std::size_t i = 0; i < filled; ++i) {
      Descriptor& given = *find<Descriptor>(static_cast<void**>(values)[i]);
      require(given.kind == kind && !given.finalized, "not a new descriptor of the right kind");
      given.graph = from.graph;
      given.engine = engines[i];
      given.finalized = true;
    }
  }
};

void get(const Descriptor& descriptor, int attribute, const Query& query) {
  const auto is = [&](int kind, int name) { return descriptor.kind == kind && attribute == name; };
  if (is(dnn::kHeuristic, dnn::kHeuristicResults)) {
    query.answer(dnn::kConfig, descriptor, engines_for(descriptor));
  } else if (is(dnn::kConfig, dnn::kConfigEngine)) {
    query.answer(dnn::kEngine, descriptor, {descriptor.engine});
  } else if (is(dnn::kEngine, dnn::kEngineNumerics)) {
    query.answer(dnn::kOfNumericalNote, notes_of(descriptor.engine));
  } else if (is(dnn::kEngine, dnn::kEngineBehavior)) {
    query.answer(dnn::kOfBehaviorNote, std::vector<int>());
  } else if (is(dnn::kPlan, dnn::kPlanWorkspace)) {
    query.answer(dnn::kOfInt64, std::vector{kWorkspaceBytes});
  } else {
    require(false, "reading this attribute is not simulated");
  }
}

OperationGraph::Addresses addresses_in(const Descriptor& pack, const OperationGraph& graph) {
  const auto ids = pack.list(dnn::kPackIds);
  const auto pointers = pack.list<void*>(dnn::kPackPointers);
  OperationGraph::Addresses addresses;
  for (const Tensor& tensor : graph.stored_tensors()) {
    const auto id = std::ranges::find(ids, tensor.id);
    require(id != ids.end(), "the pack lacks a tensor");
    const void* address = pointers[id - ids.begin()];
    require(is_aligned(address, tensor.alignment), "a tensor is less aligned than was promised");
    addresses[tensor.id] = bytes_for_kernel(address, tensor.bytes());
  }
  require(addresses.size() == ids.size(), "the pack has a tensor that the graph does not store");
  return addresses;
}

}  // namespace

extern "C" {

INGOT_DNN_FUNCTIONS(SIMULATOR_DECLARE)

void simulator_refuse_plans() { refuses_plans = true; }

int cudnnCreate(void** library) {
  return enter_dnn(__func__, [&] { out(library) = add_handle(std::make_shared<Library>()); });
}

int cudnnDestroy(void* library) {
  return enter_dnn(__func__, [&] {
    const auto own = destroy<Library>(library);
    Stream::drain(own->device);
    release(Kind::kDevice, own->memory);
  });
}

int cudnnSetStream(void* library, void* stream) {
  return enter_dnn(__func__, [&] {
    const auto own = find<Library>(library);
    require(Stream::of(stream)->device == own->device, "the stream is of another context");
    own->stream = stream;
  });
}

const char* cudnnGetErrorString(int status) {
  switch (status) {
    case 0:
      return "CUDNN_STATUS_SUCCESS";
    case kDnnNotInitialized:
      return "CUDNN_STATUS_NOT_INITIALIZED";
    case kDnnBadParameter:
      return "CUDNN_STATUS_BAD_PARAM";
    case kDnnNotSupported:
      return "CUDNN_STATUS_NOT_SUPPORTED";
    case kDnnExecutionFailed:
      return "CUDNN_STATUS_EXECUTION_FAILED";
    default:
      return "CUDNN_UNKNOWN_STATUS";
  }
}

int cudnnBackendCreateDescriptor(int kind, void** descriptor) {
  return enter_dnn(__func__,
                   [&] { out(descriptor) = add_handle(std::make_shared<Descriptor>(kind)); });
}

int cudnnBackendDestroyDescriptor(void* descriptor) {
  return enter_dnn(__func__, [&] { destroy<Descriptor>(descriptor); });
}

int cudnnBackendSetAttribute(void* descriptor, int attribute, int type, std::int64_t count,
                             const void* values) {
  return enter_dnn(__func__,
                   [&] { find<Descriptor>(descriptor)->set(attribute, type, count, values); });
}

int cudnnBackendGetAttribute(void* descriptor, int attribute, int type, std::int64_t room,
                             std::int64_t* count, void* values) {
  return enter_dnn(
      __func__, [&] { get(*find_finalized(descriptor), attribute, {type, room, count, values}); });
}

int cudnnBackendFinalize(void* descriptor) {
  return enter_dnn(__func__, [&] {
    const auto found = find<Descriptor>(descriptor);
    require(!found->finalized, "the descriptor is finalised already");
    finalize(*found);
  });
}

int cudnnBackendExecute(void* library, void* plan, void* pack) {
  return enter_dnn(__func__, [&] {
    const auto own = find<Library>(library);
    own->require_current();
    const auto planned = find_finalized(plan);
    const auto packed = find_finalized(pack);
    require(planned->kind == dnn::kPlan && packed->kind == dnn::kPack, "not a plan and a pack");
    require(packed->has(dnn::kPackWorkspace), "the plan needs a workspace");
    void* workspace = packed->value<void*>(dnn::kPackWorkspace);
    require(is_aligned(workspace, kWorkspaceAlignment), "the workspace is not aligned");
    auto work = [graph = planned->graph, engine = planned->engine,
                 addresses = addresses_in(*packed, *planned->graph),
                 scratch = bytes_for_kernel(workspace, kWorkspaceBytes)] {
      std::fill_n(scratch, kWorkspaceBytes, std::byte{0xFF});
      graph->run(engine, addresses);
    };
    Stream::of(own->stream)->queue({std::move(work), &Counters::convolutions});
  });
}

}  // extern "C"
}  // namespace simulator
