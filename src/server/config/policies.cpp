#include "server/config/policies.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "server/config/complete.h"
#include "server/config/model_files.h"

namespace ingot::server {
namespace {

using Control = inference::ModelSequenceBatching::Control;

std::chrono::microseconds to_duration(std::uint64_t microseconds) {
  // Longer ones would overflow the clock.
  constexpr std::chrono::microseconds kForever = std::chrono::years(100);
  return std::chrono::microseconds(std::min<std::uint64_t>(microseconds, kForever.count()));
}

std::vector<std::int64_t> preferred_sizes(const Config& config, std::string_view field,
                                          const google::protobuf::RepeatedField<int>& sizes) {
  for (const int size : sizes) {
    if (size < 1 || size > config->max_batch_size()) {
      config.fail(field, "has the size {}: expected 1 to max_batch_size, which is {}", size,
                  config->max_batch_size());
    }
  }
  const std::set<std::int64_t> ascending(sizes.begin(), sizes.end());
  return {ascending.begin(), ascending.end()};
}

QueuePolicy queue_policy(const Config& config, const std::string& field,
                         const inference::ModelQueuePolicy& given) {
  const bool delays = given.timeout_action() == inference::ModelQueuePolicy::DELAY;
  if (delays && given.default_timeout_microseconds() > 0 &&
      config->dynamic_batching().preserve_ordering()) {
    config.fail(field, "delays requests, which preserve_ordering forbids");
  }
  using enum QueuePolicy::TimeoutAction;
  return {.timeout_action = delays ? kDelay : kReject,
          .default_timeout = to_duration(given.default_timeout_microseconds()),
          .allow_timeout_override = given.allow_timeout_override(),
          .max_queue_size = given.max_queue_size()};
}

void add_priorities(const Config& config, BatchPolicy& policy) {
  const auto& given = config->dynamic_batching();
  const std::uint64_t levels = given.priority_levels();
  const auto checked = [&](std::string_view field, std::uint64_t level) {
    if (level < 1 || level > levels) {
      config.fail(field, "is for level {}: expected 1 to priority_levels, which is {}", level,
                  levels);
    }
    return level;
  };
  if (levels > 1 && given.preserve_ordering()) {
    config.fail("dynamic_batching.preserve_ordering", "allows only one priority level");
  }
  policy.priority_levels = levels;
  policy.default_priority =
      checked("dynamic_batching.default_priority_level", given.default_priority_level());
  for (const auto& [level, queue] : given.priority_queue_policy()) {
    const std::string field = element_of("dynamic_batching.priority_queue_policy", level);
    policy.queue_by_priority[checked(field, level)] = queue_policy(config, field, queue);
  }
}

Tensor pair_of(DType dtype, const auto& values) {
  Tensor pair(dtype, {2});
  std::memcpy(pair.data(), values.data(), pair.byte_size());
  return pair;
}

ControlInput control_input(const Config& config, const std::string& field, const std::string& name,
                           const Control& control) {
  using enum ControlInput::Kind;
  const int values = control.int32_false_true_size() + control.fp32_false_true_size() +
                     control.bool_false_true_size();
  if (control.kind() == Control::CONTROL_SEQUENCE_CORRID) {
    const DType dtype = dtype_of(config, field, control.data_type());
    if (values > 0 || !(dtype == DType::kBytes || (is_integer(dtype) && size_of(dtype) >= 4))) {
      config.fail(field, "takes no values, and as data_type TYPE_STRING or 32 or 64-bit integers");
    }
    return {.name = name, .kind = kSequenceId, .dtype = dtype};
  }
  if (!Control::Kind_IsValid(control.kind())) config.fail(field, "has no valid kind");
  if (control.data_type() != inference::TYPE_INVALID) {
    config.warn(field + ".data_type", "has no effect but on CONTROL_SEQUENCE_CORRID");
  }
  ControlInput input{.name = name, .kind = kStart};
  if (control.kind() == Control::CONTROL_SEQUENCE_END) input.kind = kEnd;
  if (control.kind() == Control::CONTROL_SEQUENCE_READY) input.kind = kReady;
  if (values == 2 && control.int32_false_true_size() == 2) {
    input.false_and_true = pair_of(DType::kInt32, control.int32_false_true());
  } else if (values == 2 && control.fp32_false_true_size() == 2) {
    input.false_and_true = pair_of(DType::kFloat32, control.fp32_false_true());
  } else if (values == 2 && control.bool_false_true_size() == 2) {
    input.false_and_true = pair_of(DType::kBool, control.bool_false_true());
  } else {
    config.fail(field,
                "needs two values in one of int32_false_true, fp32_false_true and bool_false_true");
  }
  input.dtype = input.false_and_true.dtype();
  return input;
}

Tensor initial_state(const Config& config, int index, const std::filesystem::path& model_folder) {
  const auto& state = config->sequence_batching().state(index);
  const std::string state_field = element_of("sequence_batching.state", index);
  const DType dtype = dtype_of(config, state_field, state.data_type());
  Shape declared = with_batch_axis(config, state.dims(), 1);
  if (state.initial_state().empty()) {
    std::ranges::replace(declared, Extent::kFree, 1);
    return zeros(dtype, std::move(declared));
  }

  const std::string field = state_field + ".initial_state";
  if (state.initial_state_size() > 1) config.fail(field, "may be given only once");
  const auto& initial = state.initial_state(0);
  Shape shape = with_batch_axis(config, initial.dims(), 1);
  if (initial.data_type() != state.data_type()) {
    config.fail(field, "needs the state's data_type, {}", DataType_Name(state.data_type()));
  }
  if (!shapes_agree(shape, declared) ||
      std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; })) {
    config.fail(field, "has the dims [{}]: expected the state's, [{}], with a size for each -1",
                fmt::join(initial.dims(), ", "), fmt::join(state.dims(), ", "));
  }
  if (initial.has_zero_data()) return zeros(dtype, std::move(shape));
  if (!initial.has_data_file()) config.fail(field, "needs zero_data or data_file");
  const std::string file_field = field + "[0].data_file";
  return read_tensor(
      config, file_field,
      resolve_file(config, file_field, model_folder, "initial_state", initial.data_file()),
      {.name = state.input_name(), .dtype = dtype}, std::move(shape));
}

void apply_direct_strategy(const Config& config, SequencePolicy& policy) {
  const auto& direct = config->sequence_batching().direct();
  const float share = direct.minimum_slot_utilization();
  if (!(share >= 0 && share <= 1)) {
    config.fail("sequence_batching.direct.minimum_slot_utilization", "must be from 0 to 1");
  }
  if (share == 0) return;
  // Every size that is full enough is listed.
  if (constexpr std::int64_t kMostSlots = 1 << 20; policy.max_batch_size > kMostSlots) {
    config.fail("max_batch_size", "is {}: with minimum_slot_utilization, expected at most {}",
                policy.max_batch_size, kMostSlots);
  }
  policy.max_delay = to_duration(direct.max_queue_delay_microseconds());
  const float enough = std::ceil(share * static_cast<float>(policy.max_batch_size));
  for (auto size = static_cast<std::int64_t>(enough); size <= policy.max_batch_size; ++size) {
    policy.preferred_sizes.push_back(size);
  }
}

void apply_oldest_strategy(const Config& config, SequencePolicy& policy) {
  const auto& oldest = config->sequence_batching().oldest();
  if (oldest.max_candidate_sequences() < 0) {
    config.fail("sequence_batching.oldest.max_candidate_sequences", "must not be negative");
  }
  if (oldest.max_candidate_sequences() > 0) {
    policy.sequences_per_instance = oldest.max_candidate_sequences();
  }
  policy.preferred_sizes = preferred_sizes(config, "sequence_batching.oldest.preferred_batch_size",
                                           oldest.preferred_batch_size());
  policy.max_delay = to_duration(oldest.max_queue_delay_microseconds());
}

}  // namespace

BatchPolicy batch_policy(const Config& config, bool may_join) {
  BatchPolicy policy{.max_batch_size = 0};
  if (!config->has_dynamic_batching()) return policy;
  const auto& given = config->dynamic_batching();
  auto sizes = preferred_sizes(config, "dynamic_batching.preferred_batch_size",
                               given.preferred_batch_size());
  if (config->max_batch_size() == 0) {
    config.warn("dynamic_batching", "joins no requests, since max_batch_size is 0");
  } else if (may_join) {
    policy.max_batch_size = config->max_batch_size();
    policy.preferred_sizes = std::move(sizes);
    // The binding process waits, and a request must not do so twice.
    if (!is_exported(config)) policy.max_delay = to_duration(given.max_queue_delay_microseconds());
  }
  policy.preserve_ordering = given.preserve_ordering();
  policy.default_queue =
      queue_policy(config, "dynamic_batching.default_queue_policy", given.default_queue_policy());
  if (given.priority_levels() > 0) add_priorities(config, policy);
  return policy;
}

SequencePolicy sequence_policy(const Config& config, bool may_join,
                               const std::filesystem::path& model_folder) {
  const auto& given = config->sequence_batching();
  const std::int64_t slots = std::max(config->max_batch_size(), 1);
  SequencePolicy policy{.controls = control_inputs(config),
                        .sequences_per_instance = slots,
                        .max_batch_size = slots,
                        .iterative = given.iterative_sequence()};
  if (given.max_sequence_idle_microseconds() > 0) {
    policy.max_idle = to_duration(given.max_sequence_idle_microseconds());
  }
  const Signature signature = backend_signature(config);
  for (int i = 0; i < given.state_size(); ++i) {
    policy.states.push_back({.initial = initial_state(config, i, model_folder),
                             .output = index_of(signature.outputs, given.state(i).output_name())});
  }
  if (given.has_oldest()) {
    apply_oldest_strategy(config, policy);
  } else {
    apply_direct_strategy(config, policy);
  }
  if (!may_join) {
    policy.max_batch_size = 1;
    policy.preferred_sizes.clear();
    policy.max_delay = {};
  }
  return policy;
}

EnsemblePolicy ensemble_policy(const Config& config) {
  const auto& given = config->ensemble_scheduling();
  EnsemblePolicy policy{.max_inflight_requests = given.max_inflight_requests()};
  for (int i = 0; i < given.step_size(); ++i) {
    const auto& step = given.step(i);
    if (step.model_name().empty()) {
      config.fail(element_of("ensemble_scheduling.step", i) + ".model_name", "is missing");
    }
    policy.steps.push_back(
        {.model_name = step.model_name(),
         .model_version = step.model_version() == -1 ? "" : std::to_string(step.model_version()),
         .input_map = {step.input_map().begin(), step.input_map().end()},
         .output_map = {step.output_map().begin(), step.output_map().end()}});
  }
  return policy;
}

std::vector<ControlInput> control_inputs(const Config& config) {
  std::vector<ControlInput> controls;
  for (const auto& given : config->sequence_batching().control_input()) {
    const std::string field = element_of("sequence_batching.control_input", controls.size());
    if (given.name().empty()) config.fail(field + ".name", "is missing");
    if (given.control_size() != 1) {
      config.fail(field, "needs one control, and has {}", given.control_size());
    }
    ControlInput control =
        control_input(config, field + ".control[0]", given.name(), given.control(0));
    if (std::ranges::count(controls, control.kind, &ControlInput::kind) > 0) {
      config.fail(field, "is a second {}", Control::Kind_Name(given.control(0).kind()));
    }
    controls.push_back(std::move(control));
  }
  return controls;
}

}  // namespace ingot::server
