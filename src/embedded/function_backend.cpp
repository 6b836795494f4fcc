#include "embedded/function_backend.h"

#include <iterator>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/fail.h"
#include "server/backends/named_outputs.h"
#include "server/model.h"
#include "server/observability/statistics.h"
#include "server/protocol/datatype.h"

namespace ingot {
namespace {

using Json = nlohmann::json;
using server::Clock;
using server::Job;

struct Execution {
  const EmbeddedServer* owner;
  server::Origin origin;
};

thread_local std::optional<Execution> running;

class FunctionBackend final : public server::Backend {
 public:
  FunctionBackend(std::shared_ptr<const Server::Function> function, bool strict,
                  const EmbeddedServer* owner, const server::BackendSetup& setup)
      : function_(std::move(function)),
        check_(strict ? server::OutputCheck::kStrict : server::OutputCheck::kLenient),
        owner_(owner),
        seat_(setup.hosting->seat),
        inputs_(setup.inputs),
        outputs_(setup.outputs) {}

  void execute(std::span<Job> batch, int /*threads*/) override {
    server::ExecutionTimes times{.start = Clock::now()};
    std::vector<Server::Tensors> results;
    std::optional<Error> error;
    try {
      std::vector<Server::Request> requests;
      requests.reserve(batch.size());
      for (const Job& job : batch) requests.push_back(shown(job.request()));
      running = {owner_, origin_of(batch)};
      running->origin.seat = seat_;
      hold(batch);
      times.inputs_ready = Clock::now();
      results = (*function_)(requests);
      if (results.size() != requests.size()) {
        fail(Code::kInternal, "the function returned {} results for {} requests", results.size(),
             requests.size());
      }
    } catch (...) {
      error = server::current_error();
    }
    running.reset();
    times.computed = times.end = Clock::now();

    const std::lock_guard lock(mutex_);
    if (error) {
      for (Job& job : batch) job.fail(*error);
      for (Job& job : held_) job.fail(*error);
    } else if (!held_.empty()) {
      answer(results, times);
    }
    held_.clear();
  }

  void interrupt() override {
    const std::lock_guard lock(mutex_);
    interrupted_ = true;
    for (Job& job : held_) job.fail(out_of_time());
    held_.clear();
  }

 private:
  static Error out_of_time() {
    return {Code::kUnavailable, "the server stopped before the function returned"};
  }

  [[nodiscard]] Server::Request shown(const server::Request& request) const {
    Server::Request result{.id = request.id, .parameters = request.parameters};
    for (std::size_t i = 0; i < request.inputs.size(); ++i) {
      if (const auto& input = request.inputs[i]) result.inputs.emplace(inputs_[i].name, *input);
    }
    return result;
  }

  void hold(std::span<Job> batch) {
    const std::lock_guard lock(mutex_);
    if (interrupted_) throw out_of_time();
    std::ranges::move(batch, std::back_inserter(held_));
  }

  /// Needs `mutex_`.
  void answer(std::vector<Server::Tensors>& results, const server::ExecutionTimes& times) {
    std::int64_t rows = 0;
    for (const Job& job : held_) rows += rows_of(job.request());
    held_.front().request().model->statistics->count_execution(rows, times);
    for (std::size_t i = 0; i < held_.size(); ++i) {
      server::Response response{.times = times};
      try {
        std::vector<server::NamedTensor> named;
        named.reserve(results[i].size());
        for (auto& [name, tensor] : results[i]) named.push_back({name, std::move(tensor)});
        response.outputs = arrange_outputs(held_[i].request(), outputs_, std::move(named), check_);
      } catch (...) {
        response.error = server::current_error();
      }
      held_[i].respond(std::move(response));
    }
  }

  const std::shared_ptr<const Server::Function> function_;
  const server::OutputCheck check_;
  const EmbeddedServer* const owner_;
  const std::shared_ptr<server::Seat> seat_;
  const std::vector<TensorSpec> inputs_;
  const std::vector<TensorSpec> outputs_;

  std::mutex mutex_;
  /// The batch that the function has, where interrupt() can reach it.
  std::vector<Job> held_;
  bool interrupted_ = false;
};

Json tensor_json(const TensorSpec& spec, const std::string& name, bool batched) {
  if (batched && (spec.shape.empty() || spec.shape[0].size != Extent::kFree)) {
    fail(Code::kInvalidArgument,
         "tensor '{}': with a max_batch_size, the shape must begin with a free batch axis, got {}",
         name, to_string(spec.shape));
  }
  const std::string_view type =
      spec.dtype == DType::kBytes ? "STRING" : server::datatype_of(spec.dtype);
  Json tensor = {{"name", name}, {"data_type", fmt::format("TYPE_{}", type)}};
  Json& dims = tensor["dims"] = Json::array();
  for (const Extent& extent : std::span(spec.shape).subspan(batched ? 1 : 0)) {
    dims.push_back(extent.size);
  }
  if (spec.optional) tensor["optional"] = true;
  return tensor;
}

Json tensors_json(const std::vector<TensorSpec>& specs, const char* role, bool batched) {
  Json tensors = Json::array();
  for (const TensorSpec& spec : specs) {
    tensors.push_back(tensor_json(
        spec, spec.name.empty() ? fmt::format("{}_{}", role, tensors.size() + 1) : spec.name,
        batched));
  }
  return tensors;
}

std::string config_json(const std::string& name, const Server::BindOptions& options) {
  const bool batched = options.max_batch_size > 0;
  Json config = {{"name", name},
                 {"backend", "function"},
                 {"max_batch_size", options.max_batch_size},
                 {"input", tensors_json(options.inputs, "INPUT", batched)},
                 {"output", tensors_json(options.outputs, "OUTPUT", batched)}};
  if (batched) config["dynamic_batching"] = Json::object();
  try {
    return config.dump();
  } catch (const Json::type_error&) {
    fail(Code::kInvalidArgument, "the name of the model or of a tensor is not UTF-8: rename it");
  }
}

}  // namespace

NewModel model_of_function(const std::string& name, Server::Function function,
                           const Server::BindOptions& options, const EmbeddedServer* owner) {
  if (!function) fail(Code::kInvalidArgument, "model '{}': the function is empty", name);
  server::BackendLoader loader = [shared = std::make_shared<Server::Function>(std::move(function)),
                                  strict = options.strict,
                                  owner](const server::BackendSetup& setup) {
    return std::make_shared<FunctionBackend>(shared, strict, owner, setup);
  };
  return {name, options.version, config_json(name, options), std::move(loader)};
}

const server::Origin* origin_within(const EmbeddedServer* server) {
  return running && running->owner == server ? &running->origin : nullptr;
}

}  // namespace ingot
