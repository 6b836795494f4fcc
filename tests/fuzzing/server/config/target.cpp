// An input is a configuration: JSON if it begins with a brace, and otherwise a config.pbtxt.
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <random>
#include <string>

#include "fixture.h"
#include "server/config/complete.h"
#include "server/config/findings.h"
#include "server/config/instance_groups.h"
#include "server/config/model_files.h"
#include "server/config/parse.h"
#include "server/config/policies.h"
#include "server/config/print.h"
#include "server/config/schema.h"
#include "server/config/support.h"
#include "server/config/text.h"
#include "server/config/validate.h"
#include "server/protocol/service.h"

namespace ingot::server::fuzzing {
namespace {

namespace pb = google::protobuf;

/// Nothing can lie under it.
constexpr const char* kFolder = "/dev/null/model";

std::string json_of(const inference::ModelConfig& message) {
  return config_to_json(serialise(message));
}

/// Clients load what they were told, and so does the server when it reloads an ensemble.
void check_printing(const inference::ModelConfig& message) {
  const std::string json = json_of(message);
  try {
    require(json_of(*parse_config_json(json, "printed")) == json, "the JSON reads back", json);
    const std::string text = config_to_text(json);
    require(json_of(*parse_config_text(text, "printed")) == json, "the text reads back", text);
  } catch (const Error& error) {
    require(false, "what is printed can be parsed", error.what() + ('\n' + json));
  }
}

void check_signature(const Config& config, const Signature& signature) {
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (std::size_t i = 0; i < specs->size(); ++i) {
      const TensorSpec& spec = (*specs)[i];
      require(index_of(*specs, spec.name) == i, "tensors' names differ", spec.name);
      require(config->max_batch_size() == 0 || !spec.shape.empty(), "the batch has an axis");
      for (const Extent& extent : spec.shape) {
        require(extent.size >= Extent::kFree, "an extent is a size, or free", spec.name);
      }
    }
  }
}

/// A state is as large as its author says.
bool has_large_state(const Config& config) {
  const auto is_large = [](const auto& tensor) {
    double count = 1;
    for (const std::int64_t size : tensor.dims()) count *= std::max<double>(size, 1);
    return count > 1e5 && count < 1e19;
  };
  return std::ranges::any_of(config->sequence_batching().state(), [&](const auto& state) {
    return is_large(state) || std::ranges::any_of(state.initial_state(), is_large);
  });
}

void check_scheduler(const Config& config) {
  const auto check_sizes = [](const auto& policy) {
    const auto& sizes = policy.preferred_sizes;
    require(std::ranges::is_sorted(sizes) &&
                (sizes.empty() || (sizes.front() > 0 && sizes.back() <= policy.max_batch_size)),
            "the preferred sizes ascend within the largest");
    require(sizes.size() <= 1 << 20, "a short text makes no vast list");
    require(policy.max_delay.count() >= 0, "a delay is not negative");
  };
  if (config->has_ensemble_scheduling()) {
    ensemble_policy(config);
  } else if (!config->has_sequence_batching()) {
    check_sizes(batch_policy(config, /*may_join=*/true));
  } else if (!has_large_state(config)) {
    const SequencePolicy policy = sequence_policy(config, /*may_join=*/true, kFolder);
    check_sizes(policy);
    for (const auto& state : policy.states) {
      check(state.initial);
      require(state.output < backend_signature(config).outputs.size(), "a state has an output");
    }
  }
}

/// The loader's steps, as far as they need no file.
void load(Config config) {
  clear_findings(config);
  validate(config, /*own_shapes=*/is_exported(config));
  check_support(config);
  const bool hosted = is_python(config);
  if (!config->has_ensemble_scheduling()) {
    complete_backend(config, kFolder);
    settle_gpu_groups(config);
    if (!hosted) check_unhosted_support(config);
    const Model& model = *service().repository.find("table", "");
    complete_from({model.inputs, model.outputs, /*rows_independent=*/true}, {.max_batch_size = 8},
                  config);
    require(instance_count(config, hosted) > 0, "a model has an instance");
    if (hosted) {
      require(std::ssize(instance_plans(config)) == instance_count(config, hosted),
              "each instance is planned");
    }
  }
  check_signature(config, client_signature(config));
  check_signature(config, backend_signature(config));
  read_labels(config, kFolder);
  check_scheduler(config);
  check_printing(with_defaults(config, hosted));
}

void run(const std::string& text) try {
  const pb::LogSilencer silencer;
  service();  // For its silent log.
  if (!text.starts_with('{')) return load(parse_config_text(text, "config.pbtxt"));
  Config config = parse_config_json(text, "the JSON");
  states_batch_size(text);
  load(std::move(config));
} catch (const Error& error) {
  require(error.code() != Code::kInternal, "a bad configuration is blamed on itself", error.what());
}

/// Text for one value of the field, which is likely to matter to some rule.
std::string value_for(const pb::FieldDescriptor& field, std::minstd_rand& random) {
  const auto pick = [&](std::initializer_list<const char*> values) {
    return values.begin()[random() % values.size()];
  };
  switch (field.cpp_type()) {
    case pb::FieldDescriptor::CPPTYPE_BOOL:
      return pick({"true", "false"});
    case pb::FieldDescriptor::CPPTYPE_ENUM:
      return std::to_string(random() % (field.enum_type()->value_count() + 1));
    case pb::FieldDescriptor::CPPTYPE_STRING:
      return pick({"''", "'a'", "'b'", "'x'", "'python'", "'ensemble'", "'ingot'", "'m.onnx'",
                   "'../a'", R"('\0\n\303\251')", "'ingot.labels.a'", "'shared-memory-socket'"});
    case pb::FieldDescriptor::CPPTYPE_FLOAT:
    case pb::FieldDescriptor::CPPTYPE_DOUBLE:
      return pick({"0", "-0", "0.1", "1", "1e-45", "3.4028235e38", "1e308", "inf", "-inf", "nan"});
    default:
      return pick({"-2", "-1", "-1", "0", "1", "1", "2", "2", "3", "8", "16777219", "2147483647",
                   "4294967295", "4294967296", "9223372036854775807", "18446744073709551615"});
  }
}

void mutate(pb::Message& message, std::minstd_rand& random) {
  const pb::Descriptor& type = *message.GetDescriptor();
  const pb::Reflection& reflection = *message.GetReflection();
  if (type.field_count() == 0) return;
  std::vector<const pb::FieldDescriptor*> present;
  reflection.ListFields(message, &present);
  const pb::FieldDescriptor* field = present.empty() || random() % 3 == 0
                                         ? type.field(random() % type.field_count())
                                         : present[random() % present.size()];
  const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
  if (random() % 8 == 0) return reflection.ClearField(&message, field);
  if (field->message_type() == nullptr) {
    if (count > 0 && random() % 2 == 0) reflection.RemoveLast(&message, field);
    pb::TextFormat::ParseFieldValueFromString(value_for(*field, random), field, &message);
  } else if (!field->is_repeated()) {
    mutate(*reflection.MutableMessage(&message, field), random);
  } else if (count > 0 && random() % 4 != 0) {
    mutate(*reflection.MutableRepeatedMessage(&message, field, random() % count), random);
  } else {
    pb::Message& added = *reflection.AddMessage(&message, field);
    if (count > 0) added.CopyFrom(reflection.GetRepeatedMessage(message, field, 0));
    mutate(added, random);
  }
}

/// Empty unless `text` is a config.pbtxt.
std::string with_a_field_changed(std::string text, std::minstd_rand& random) {
  const pb::LogSilencer silencer;
  const auto message = new_reflective_config();
  if (!pb::TextFormat::ParseFromString(text, message.get())) return {};
  mutate(*message, random);
  text.clear();
  if (random() % 8 != 0) {
    pb::TextFormat::PrintToString(*message, &text);
  } else if (!pb::util::MessageToJsonString(*message, &text).ok()) {
    return {};
  }
  return text;
}

}  // namespace
}  // namespace ingot::server::fuzzing

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" {

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ingot::server::fuzzing::run({data, data + size});
  return 0;
}

/// Weak, since a replay lacks it.
[[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t room);

/// Protobuf's parsers give libFuzzer no coverage, so changes to bytes alone rarely get past them.
std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t room,
                                    unsigned seed) {
  std::minstd_rand random(seed);
  const std::string text =
      seed % 3 == 0 ? ""
                    : ingot::server::fuzzing::with_a_field_changed({data, data + size}, random);
  if (text.empty() || text.size() > room) return LLVMFuzzerMutate(data, size, room);
  std::ranges::copy(text, data);
  return text.size();
}
}
// NOLINTEND(readability-identifier-naming)
