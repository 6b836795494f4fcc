#include "server/repository/fallback.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "engine/threads.h"
#include "server/config/findings.h"
#include "server/config/parse.h"
#include "server/repository/binding.h"

namespace ingot::server {
namespace {

constexpr std::string_view kForbidden = "--allow-fallback=false forbids running it on";

/// The instances share the server's threads.
std::int64_t threads_of_instance(const Config& config, const LoaderOptions& options) {
  const int threads = threads_within(options.compile_settings.load.threads);
  return std::max<std::int64_t>(threads / instance_count(config, /*hosted=*/true), 1);
}

Fallback announce(const BuiltInModel& built_in, const std::string& how, std::int64_t version,
                  const LoadContext& context, Config& config) {
  for (const auto& [key, value] : parameters_of(config)) {
    if (is_finding(key) || key == "EXECUTION_ENV_PATH" || key == "EXECUTE_TIMEOUT_SECONDS")
      continue;
    config.warn(element_of("parameters", key), "has no effect in Ingot");
  }
  note_fallback(config, how);
  log::warning("model '{}' version {} {}", config->name(), version, how);
  return {.platform = built_in.framework + "_fallback",
          .summary = how,
          .load_backend = [built_in, &python = context.options.python](const BackendSetup& setup) {
            return load_python_instance(setup, python, &built_in);
          }};
}

/// To go on with after the compiler's reason.
std::string_view without_full_stop(std::string_view text) {
  return text.ends_with('.') ? text.substr(0, text.size() - 1) : text;
}

void check_options(const RefusedModel& model, const LoaderOptions& options) {
  const std::string_view reason = without_full_stop(model.reason);
  if (!options.allow_fallback) fail(Code::kUnsupported, "{}. {} ONNX Runtime", reason, kForbidden);
  const auto refuse_any = [&](const auto& given, std::string_view what) {
    if (given.empty()) return;
    fail(Code::kUnsupported,
         "{}. ONNX Runtime could take the compiler's place, but not with the {} '{}'. Leave it out",
         reason, what, given.begin()->first);
  };
  refuse_any(model.options.shapes, "--shape of");
  refuse_any(model.options.constants, "--const of");
  refuse_any(model.options.options, "compiler's option");
}

/// The worker's account of the model: a configuration without a batch axis. A tensor that has no
/// dims there may be a scalar or of unknown rank, as ONNX Runtime does not say which.
Config read_outline(const RefusedModel& model, const BuiltInModel& built_in, std::int64_t version,
                    const HostedFiles& files, const LoadContext& context, const Config& config) {
  try {
    return parse_config_json(ask_worker(config, version, files, context, &built_in).value_or("{}"),
                             model.file.string());
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
    fail(error.code(), "{}. Falling back on ONNX Runtime failed: {}",
         without_full_stop(model.reason), error.what());
  }
}

void complete_tensors(Signature actual, Completion completion, Config& config) {
  const auto has_rows = [](const TensorSpec& spec) {
    return !spec.shape.empty() && spec.shape[0].size == Extent::kFree;
  };
  // Nothing proves that rows are independent, so it takes the configuration's word.
  completion.adds_batcher = false;
  const bool rows_independent = config->has_dynamic_batching() &&
                                std::ranges::all_of(actual.inputs, has_rows) &&
                                std::ranges::all_of(actual.outputs, has_rows);
  // An input with a default is the client's only where the configuration names it.
  std::erase_if(actual.inputs,
                [&](const TensorSpec& input) { return input.optional && config->input().empty(); });
  // An output that is declared a scalar would have to be one.
  if (completion.pads_empty_dims && config->output().empty()) {
    for (TensorSpec& output : actual.outputs) {
      if (output.shape.empty()) output.shape.resize(config->max_batch_size() > 0 ? 2 : 1);
    }
  }
  complete_from({actual.inputs, actual.outputs, rows_independent}, completion, config);
}

void check_tensors(const Signature& actual, const Config& config) {
  const auto check = [&](const std::string& field, const TensorSpec& declared,
                         std::string_view role, const std::vector<TensorSpec>& specs) {
    const TensorSpec& spec = specs[find_tensor(config, field, declared, role, specs)];
    if (!spec.shape.empty()) check_shape(config, field, declared, spec);
    if (declared.optional && !spec.optional) {
      config.fail(field + ".optional", "needs a default for '{}', which the model lacks",
                  spec.name);
    }
  };
  const Signature declared = backend_signature(config);
  for (std::size_t i = 0; i < declared.inputs.size(); ++i) {
    check(declared.input_fields[i], declared.inputs[i], "input", actual.inputs);
  }
  for (std::size_t i = 0; i < declared.outputs.size(); ++i) {
    check(declared.output_fields[i], declared.outputs[i], "output", actual.outputs);
  }
  for (const TensorSpec& input : actual.inputs) {
    if (input.optional || index_of(declared.inputs, input.name) < declared.inputs.size()) continue;
    config.fail("input", "lacks the model's input '{}'", input.name);
  }
}

/// What a compiled model's Binding would do, and a worker does not.
void refuse_ragged_batches(const Config& config) {
  constexpr std::string_view kOnlyCompiled = "is supported only for a compiled model";
  if (!config->batch_input().empty()) config.refuse("batch_input", kOnlyCompiled);
  if (!config->batch_output().empty()) config.refuse("batch_output", kOnlyCompiled);
  if (std::ranges::any_of(config->input(), &inference::ModelInput::allow_ragged_batch)) {
    config.refuse("input.allow_ragged_batch", kOnlyCompiled);
  }
}

}  // namespace

Fallback fall_back_to_onnx_runtime(const RefusedModel& model, std::int64_t version,
                                   const HostedFiles& files, const Completion& completion,
                                   const LoadContext& context, Config& config) {
  check_options(model, context.options);
  const BuiltInModel built_in{"onnxruntime", threads_of_instance(config, context.options),
                              model.options.dims};
  const Config outline = read_outline(model, built_in, version, files, context, config);
  const Signature actual = client_signature(outline);
  refuse_ragged_batches(config);
  if (is_partial(config)) complete_tensors(actual, completion, config);
  check_tensors(actual, config);
  copy_labels(*outline, config);
  return announce(built_in,
                  fmt::format("falls back on ONNX Runtime, since the compiler refuses it: {}",
                              without_full_stop(model.reason)),
                  version, context, config);
}

Fallback fall_back_to_pytorch(std::int64_t version, const LoadContext& context, Config& config) {
  if (!context.options.allow_fallback) {
    config.refuse("backend", fmt::format("is 'pytorch', and {} PyTorch. Export the model to ONNX",
                                         kForbidden));
  }
  if (is_partial(config)) {
    config.fail(
        config->input().empty() ? "input" : "output",
        "is missing, and a TorchScript file does not tell it. List the tensors in config.pbtxt");
  }
  if (config->model_transaction_policy().decoupled()) {
    config.refuse("model_transaction_policy",
                  "is decoupled, but a TorchScript model gives each request one response");
  }
  refuse_ragged_batches(config);
  return announce({"pytorch", threads_of_instance(config, context.options)},
                  "falls back on PyTorch, since it is a TorchScript file", version, context,
                  config);
}

}  // namespace ingot::server
