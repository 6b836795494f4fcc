#include "server/grpc/methods.h"

#include <type_traits>

#include "core/fail.h"
#include "core/utf8.h"
#include "server/grpc/health.h"
#include "server/grpc/inference.h"
#include "server/grpc/management.h"

namespace ingot::server::rpc {
namespace {

StatusCode code_of(Denial::Kind kind) {
  switch (kind) {
    case Denial::Kind::kNoToken:
      return StatusCode::kUnauthenticated;
    case Denial::Kind::kForbidden:
      return StatusCode::kPermissionDenied;
    case Denial::Kind::kRestricted:
      break;
  }
  return StatusCode::kUnavailable;
}

void authorise(const Site& site, const Call& call, Api api, Effect effect) {
  const auto header = [&](std::string_view name) { return call.header(name); };
  if (const auto denial = check_access(site.options.access, site.loopback, api, effect, header)) {
    throw Status{code_of(denial->kind), as_utf8(denial->message)};
  }
}

/// A method that is answered at once, by a function from its request to its response.
template <typename In, typename Out>
class Immediate final : public Handler {
 public:
  using Answer = Out (*)(Service&, const In&);

  Immediate(const Site& site, Call& call, Answer answer)
      : site_(site), call_(call), answer_(answer) {}

  void on_message(const Incoming& message) override {
    const auto request = message.as<In>();
    // One method both reads and changes settings, so only its message tells which.
    if constexpr (requires { request.settings(); }) {
      constexpr Api kApi =
          std::is_same_v<In, inference::TraceSettingRequest> ? Api::kTrace : Api::kLogging;
      if (!request.settings().empty()) authorise(site_, call_, kApi, Effect::kChangesServer);
    }
    call_.finish({}, serialise(answer_(site_.service, request)));
  }

 private:
  const Site& site_;
  Call& call_;
  const Answer answer_;
};

template <auto kAnswer>
std::unique_ptr<Handler> immediate(const Site& site, Call& call) {
  return std::make_unique<decltype(Immediate(site, call, kAnswer))>(site, call, kAnswer);
}

struct Method {
  std::string_view service;
  std::string_view name;
  std::unique_ptr<Handler> (*make_handler)(const Site&, Call&);
  Api api;
  Effect effect = Effect::kNone;
};

constexpr std::string_view kTriton = kInferenceService;
constexpr Effect kChanges = Effect::kChangesServer;

constexpr Method kMethods[] = {
    {kTriton, "ModelInfer", handle_infer, Api::kInference},
    {kTriton, "ModelStreamInfer", handle_stream_infer, Api::kInference},
    {kTriton, "ServerLive", immediate<server_live>, Api::kHealth},
    {kTriton, "ServerReady", immediate<server_ready>, Api::kHealth},
    {kTriton, "ModelReady", immediate<model_ready>, Api::kHealth},
    {kTriton, "ServerMetadata", immediate<server_metadata>, Api::kMetadata},
    {kTriton, "ModelMetadata", immediate<model_metadata>, Api::kMetadata},
    {kTriton, "ModelConfig", immediate<model_config>, Api::kModelConfig},
    {kTriton, "ModelStatistics", immediate<model_statistics>, Api::kStatistics},
    {kTriton, "RepositoryIndex", immediate<repository_index>, Api::kModelRepository},
    {kTriton, "RepositoryModelLoad", handle_load, Api::kModelRepository, kChanges},
    {kTriton, "RepositoryModelUnload", handle_unload, Api::kModelRepository, kChanges},
    {kTriton, "SystemSharedMemoryStatus", immediate<region_status>, Api::kSharedMemory},
    {kTriton, "SystemSharedMemoryRegister", immediate<add_region>, Api::kSharedMemory, kChanges},
    {kTriton, "SystemSharedMemoryUnregister", immediate<remove_region>, Api::kSharedMemory,
     kChanges},
    {kTriton, "CudaSharedMemoryStatus", immediate<cuda_region_status>, Api::kSharedMemory},
    {kTriton, "CudaSharedMemoryRegister", immediate<add_cuda_region>, Api::kSharedMemory, kChanges},
    {kTriton, "CudaSharedMemoryUnregister", immediate<remove_cuda_region>, Api::kSharedMemory,
     kChanges},
    {kTriton, "TraceSetting", immediate<trace_settings>, Api::kTrace},
    {kTriton, "LogSettings", immediate<log_settings>, Api::kLogging},
    {kHealthService, "Check", immediate<check_health>, Api::kHealth},
    {kHealthService, "Watch", handle_watch, Api::kHealth},
};

/// `path` is "/SERVICE/METHOD".
const Method& find_method(std::string_view path) {
  const std::size_t slash = path.find('/', 1);
  if (path.starts_with('/') && slash != std::string_view::npos) {
    for (const Method& method : kMethods) {
      if (method.name == path.substr(slash + 1) && method.service == path.substr(1, slash - 1)) {
        return method;
      }
    }
  }
  fail(Code::kUnsupported, "there is no method '{}'. The services are {} and {}", path,
       kInferenceService, kHealthService);
}

}  // namespace

std::unique_ptr<Handler> dispatch(const Site& site, Call& call) {
  const Method& method = find_method(call.method());
  authorise(site, call, method.api, method.effect);
  return method.make_handler(site, call);
}

}  // namespace ingot::server::rpc
