#include "server/repository/warm_up.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <random>

#include "engine/threads.h"
#include "server/config/model_files.h"
#include "server/config/signature.h"
#include "server/observability/statistics.h"
#include "server/repository/reshape.h"

namespace ingot::server {
namespace {

using Sample = inference::ModelWarmup;

/// Random bytes, as under Triton, and the same at each load.
Tensor random_tensor(DType dtype, Shape shape) {
  Tensor tensor = zeros(dtype, std::move(shape));
  if (dtype == DType::kBytes) return tensor;
  std::minstd_rand random(tensor.byte_size());
  const unsigned values = dtype == DType::kBool ? 2 : 256;
  std::ranges::generate(tensor.elements<std::uint8_t>(), [&] { return random() % values; });
  return tensor;
}

/// One row of an input, in the shape of `spec`.
Tensor make_input(const WarmUp& plan, const std::string& field, const Sample::Input& given,
                  const TensorSpec& spec) {
  const Config& config = plan.config;
  if (dtype_of(config, field, given.data_type()) != spec.dtype) {
    config.fail(field + ".data_type", "is {}, but the input is {}",
                DataType_Name(given.data_type()), DataType_Name(data_type_of(spec.dtype)));
  }
  Shape shape = with_batch_axis(config, given.dims(), 1);
  if (!shapes_agree(shape, sizes_of(spec)) ||
      std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    config.fail(field + ".dims", "makes the shape [{}]: expected {}, with a size for each -1",
                fmt::join(shape, ", "), to_string(spec.shape));
  }
  if (given.has_zero_data()) return zeros(spec.dtype, std::move(shape));
  if (given.has_random_data()) return random_tensor(spec.dtype, std::move(shape));
  if (!given.has_input_data_file()) {
    config.fail(field, "needs zero_data, random_data or input_data_file");
  }
  const std::string file_field = field + ".input_data_file";
  return read_tensor(
      config, file_field,
      resolve_file(config, file_field, plan.model_folder, "warmup", given.input_data_file()), spec,
      std::move(shape));
}

/// A request of one row, as a backend gets it.
Request make_request(const WarmUp& plan, const std::string& field, const Sample& sample) {
  const Signature signature = backend_signature(plan.config);
  Model uncounted = plan.model;
  uncounted.statistics = std::make_shared<Statistics>();
  Request request{.model = std::make_shared<Model>(std::move(uncounted)),
                  .inputs = Tensors(signature.inputs.size()),
                  .outputs = std::vector<std::size_t>(signature.outputs.size()),
                  .wait = plan.wait};
  std::iota(request.outputs.begin(), request.outputs.end(), 0);

  for (const auto& entry : sample.inputs()) {
    if (index_of(signature.inputs, entry.first) < signature.inputs.size()) continue;
    plan.config.fail(element_of(field + ".inputs", entry.first),
                     "is no input of the model's. It has {}", names_of(signature.inputs));
  }
  for (std::size_t i = 0; i < signature.inputs.size(); ++i) {
    const TensorSpec& inner = signature.inputs[i];
    const bool from_clients = i < plan.model.inputs.size();
    const TensorSpec& outer = from_clients ? plan.model.inputs[i] : inner;
    if (const auto given = sample.inputs().find(inner.name); given != sample.inputs().end()) {
      const std::string input_field = element_of(field + ".inputs", inner.name);
      request.inputs[i] =
          reshape(make_input(plan, input_field, given->second, outer), outer, inner);
    } else if (!from_clients) {
      Shape shape = sizes_of(inner);
      std::ranges::replace(shape, Extent::kFree, 1);
      request.inputs[i] = zeros(inner.dtype, std::move(shape));
    } else if (!inner.optional) {
      plan.config.fail(field + ".inputs", "lacks the input '{}'", inner.name);
    }
  }
  return request;
}

/// Runs `size` copies of the request as one batch, and returns an error if there is any.
std::optional<Error> run_batch(Backend& backend, const Request& request, std::size_t size,
                               const CompileSettings& settings) {
  using Outcome = std::optional<Error>;
  std::vector<std::future<Outcome>> outcomes(size);
  std::vector<Job> batch;
  batch.reserve(size);
  for (std::future<Outcome>& outcome : outcomes) {
    auto promise = std::make_shared<std::promise<Outcome>>();
    outcome = promise->get_future();
    batch.emplace_back(request,
                       [promise, error = Outcome()](const Request&, Response response) mutable {
                         if (!error) error = std::move(response.error);
                         if (response.final) promise->set_value(error);
                       });
  }
  backend.execute(batch, threads_within(settings.load.threads));
  batch.clear();

  // A decoupled backend may answer later, or for ever.
  Outcome error;
  for (std::future<Outcome>& outcome : outcomes) {
    try {
      do {
        if (settings.progress) settings.progress("warming up", 1);
      } while (outcome.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready);
    } catch (...) {
      request.cancellation.cancel();
      throw;
    }
    if (!error) error = outcome.get();
  }
  return error;
}

}  // namespace

void warm_up(Backend& backend, const WarmUp& plan) {
  const Config& config = plan.config;
  for (int i = 0; i < config->model_warmup_size(); ++i) {
    const Sample& sample = config->model_warmup(i);
    const std::string field = element_of("model_warmup", i);
    const std::uint64_t rows = sample.batch_size();
    if (rows == 0) {
      config.warn(field, "has no effect without a batch_size");
      continue;
    }
    if (const int most = std::max(config->max_batch_size(), 1); std::cmp_greater(rows, most)) {
      config.fail(field + ".batch_size", "is {}, and the model takes at most {}", rows, most);
    }
    const Request request = make_request(plan, field, sample);
    const std::uint64_t size = plan.joins ? rows : 1;
    for (std::uint64_t left = rows * std::max(sample.count(), 1U); left > 0; left -= size) {
      if (const auto error = run_batch(backend, request, size, plan.settings)) {
        config.fail(field, "('{}') failed: {}", sample.name(), error->what());
      }
    }
  }
}

}  // namespace ingot::server
