#include "server/config/validate.h"

#include <algorithm>

#include "server/config/signature.h"

namespace ingot::server {
namespace {

/// The element counts of the runs of fixed axes between the free ones.
std::vector<std::uint64_t> fixed_runs(const Dims& dims) {
  std::vector<std::uint64_t> runs = {1};
  for (const std::int64_t size : dims) {
    if (size == Extent::kFree) {
      runs.push_back(1);
    } else {
      runs.back() *= static_cast<std::uint64_t>(size);
    }
  }
  return runs;
}

void check_dims(const Config& config, const std::string& field, const Dims& dims) {
  for (const std::int64_t size : dims) {
    if (size < 1 && size != Extent::kFree) {
      config.fail(field, "has the size {}: expected 1 or more, or -1 for any", size);
    }
  }
}

void check_tensor(const Config& config, const std::string& field, const auto& tensor,
                  bool own_shapes) {
  if (tensor.name().empty()) config.fail(field + ".name", "is missing");
  dtype_of(config, field, tensor.data_type());
  if (tensor.dims().empty() && !own_shapes) {
    config.fail(field + ".dims", "is missing. For a scalar, write dims: 1 reshape {{ shape: [] }}");
  }
  check_dims(config, field + ".dims", tensor.dims());
  if (!tensor.has_reshape()) return;
  const Dims& shape = tensor.reshape().shape();
  check_dims(config, field + ".reshape.shape", shape);
  if (fixed_runs(shape) != fixed_runs(tensor.dims())) {
    config.fail(field + ".reshape",
                "cannot make [{}] of [{}]: both need as many elements, before and after each -1",
                fmt::join(shape, ", "), fmt::join(tensor.dims(), ", "));
  }
}

void check_tensors(const Config& config, std::string_view list, const auto& tensors,
                   bool own_shapes) {
  std::set<std::string_view> names;
  for (int i = 0; i < tensors.size(); ++i) {
    check_tensor(config, element_of(list, i), tensors[i], own_shapes);
    if (!names.insert(tensors[i].name()).second) {
      config.fail(element_of(list, i) + ".name", "repeats '{}'", tensors[i].name());
    }
  }
}

void check_format(const Config& config, int index) {
  const inference::ModelInput& input = config->input(index);
  if (input.format() != inference::ModelInput::FORMAT_NONE && input.dims_size() != 3) {
    config.fail(element_of("input", index) + ".format", "needs 3 dims, and the input has {}",
                input.dims_size());
  }
}

/// For a batch input or a batch output.
void check_source(const Config& config, const std::string& field, const auto& entry) {
  if (entry.target_name().empty()) config.fail(field + ".target_name", "is missing");
  if (entry.source_input_size() != 1) {
    config.fail(field + ".source_input", "must name one input, and names {}",
                entry.source_input_size());
  }
  const auto source =
      std::ranges::find(config->input(), entry.source_input(0), &inference::ModelInput::name);
  if (source == config->input().end() || source->optional()) {
    config.fail(field + ".source_input", "is '{}', which is not among the required inputs",
                entry.source_input(0));
  }
}

void check_batch_tensors(const Config& config) {
  for (int i = 0; i < config->batch_input_size(); ++i) {
    const std::string field = element_of("batch_input", i);
    const inference::BatchInput& input = config->batch_input(i);
    check_source(config, field, input);
    if (!inference::BatchInput::Kind_IsValid(input.kind())) config.fail(field, "has no valid kind");
    if (input.data_type() != inference::TYPE_INT32 && input.data_type() != inference::TYPE_FP32) {
      config.fail(field + ".data_type", "must be TYPE_INT32 or TYPE_FP32");
    }
  }
  for (int i = 0; i < config->batch_output_size(); ++i) {
    const std::string field = element_of("batch_output", i);
    check_source(config, field, config->batch_output(i));
    for (const std::string& target : config->batch_output(i).target_name()) {
      if (std::ranges::count(config->output(), target, &inference::ModelOutput::name) == 0) {
        config.fail(field + ".target_name", "is '{}', which is not among the outputs", target);
      }
    }
  }
}

void check_ensemble(const Config& config) {
  if (!config->has_ensemble_scheduling()) {
    if (config->platform() != "ensemble") return;
    config.fail("platform", "is 'ensemble', but ensemble_scheduling is missing");
  }
  if (config->platform() != "ensemble") {
    config.fail("ensemble_scheduling", "needs platform: \"ensemble\"");
  }
  for (const char* field : {"backend", "instance_group", "model_warmup"}) {
    if (std::ranges::count(config.source().fields_set, field) > 0) {
      config.fail(field, "is not allowed on an ensemble: give it to the models of its steps");
    }
  }
}

}  // namespace

void validate(const Config& config, bool own_shapes) {
  if (config->max_batch_size() < 0) config.fail("max_batch_size", "must be 0 or more");
  check_tensors(config, "input", config->input(), own_shapes);
  check_tensors(config, "output", config->output(), own_shapes);
  for (int i = 0; i < config->input_size(); ++i) check_format(config, i);
  check_batch_tensors(config);
  check_ensemble(config);
  if (config->response_cache().enable()) {
    if (config->has_sequence_batching()) {
      config.fail("response_cache", "cannot serve sequences, whose answers depend on their past");
    }
    if (config->model_transaction_policy().decoupled()) {
      config.fail("response_cache", "cannot serve a decoupled model: remove one or the other");
    }
  }
}

}  // namespace ingot::server
