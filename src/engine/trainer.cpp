#include "engine/trainer.h"

#include <algorithm>
#include <ranges>

#include "core/edit_distance.h"
#include "core/fail.h"
#include "engine/session_record.h"
#include "engine/status.h"

namespace ingot {
namespace {

Trainer::Weights weights_of(const Executable& executable, ingot_trainer* trainer) {
  const ingot_executable* file = executable.handle();
  Trainer::Weights weights;
  for (std::size_t i = 0; i < ingot_state_count(file); ++i) {
    if (ingot_state_kind_of(file, i) == INGOT_STATE_OPTIMIZER) continue;
    const ingot_tensor_spec& spec = *ingot_state_spec(file, i);
    weights.emplace(spec.name,
                    Tensor(static_cast<DType>(spec.dtype), Shape(spec.dims, spec.dims + spec.rank),
                           ingot_trainer_state(trainer, i), nullptr));
  }
  return weights;
}

[[noreturn]] void refuse_name(const std::string& name, const Executable& executable,
                              const Trainer::Weights& live) {
  const auto record = SessionRecord::in(executable);
  if (record && record->model.weights.contains(name)) {
    fail(Code::kInvalidArgument,
         "weight '{}' is frozen, so it is compiled in as a constant. Name it in `trainable`, or "
         "change it in the model",
         name);
  }
  const auto names = std::views::keys(live);
  const auto distance = [&](const std::string& other) { return edit_distance(name, other); };
  fail(Code::kInvalidArgument,
       "the model has no weight '{}'. The nearest that can be written is '{}', and read_weights "
       "gives them all",
       name, *std::ranges::min_element(names, {}, distance));
}

void write_into(const Executable& executable, ingot_trainer* trainer,
                const Trainer::Weights& weights) {
  const Trainer::Weights live = weights_of(executable, trainer);
  for (const auto& [name, given] : weights) {
    if (!live.contains(name)) refuse_name(name, executable, live);
    const Tensor& target = live.at(name);
    if (given.dtype() != target.dtype()) {
      fail(Code::kInvalidArgument, "weight '{}': expected dtype {}, got {}", name,
           name_of(target.dtype()), name_of(given.dtype()));
    }
    if (given.shape() != target.shape()) {
      fail(Code::kInvalidArgument, "weight '{}': expected shape [{}], got [{}]", name,
           fmt::join(target.shape(), ", "), fmt::join(given.shape(), ", "));
    }
  }
  for (const auto& [name, given] : weights) {
    std::copy_n(given.data(), given.byte_size(), live.at(name).data());
  }
}

}  // namespace

Trainer::Trainer(const TrainingOptions& options, bool profiled)
    : seed_(options.seed),
      profiled_(profiled),
      learning_rate_(std::visit([](const auto& any) { return any.lr; }, options.optimizer)) {}

void Trainer::start(const Executable& executable, const Weights& weights) {
  const ingot_trainer_options options = {.size = sizeof options,
                                         .learning_rate = learning_rate_,
                                         .seed = seed_,
                                         .stages_in_turn = profiled_ ? 1 : 0};
  ingot_trainer* created = nullptr;
  check(ingot_trainer_create(executable.handle(), &options, &created));
  Handle handle(created, ingot_trainer_destroy);
  write_into(executable, created, weights);
  handle_ = std::move(handle);  // First, as the old trainer needs the old executable.
  executable_ = executable;
}

void Trainer::fix_learning_rate() {
  check(ingot_trainer_set_learning_rate(handle_.get(), learning_rate_));
}

ingot_status Trainer::step(std::span<const ingot_input> inputs, std::span<ingot_output> outputs,
                           const ingot_run_options& options) {
  const ingot_status status = ingot_trainer_step(handle_.get(), inputs.data(), inputs.size(),
                                                 outputs.data(), outputs.size(), &options);
  if (status == INGOT_OK) steps_ = ingot_trainer_steps(handle());
  return status;
}

Trainer::Weights Trainer::weights() { return weights_of(*executable_, handle_.get()); }

Trainer::Weights Trainer::read() {
  Weights copies;
  for (const auto& [name, live] : weights()) {
    const Tensor& copy = copies[name] = Tensor(live.dtype(), live.shape());
    std::copy_n(live.data(), live.byte_size(), copy.data());
  }
  return copies;
}

void Trainer::write(const Weights& weights) {
  write_into(*executable_, handle_.get(), weights);
  if (!weights.empty()) overwritten_ = true;
}

void Trainer::save(const std::filesystem::path& path) {
  fix_learning_rate();
  check(ingot_trainer_save(handle(), path.c_str()));
}

void Trainer::load(const std::filesystem::path& path) {
  check(ingot_trainer_load(handle_.get(), path.c_str()));
  overwritten_ = true;
  steps_ = ingot_trainer_steps(handle());
  learning_rate_ = ingot_trainer_learning_rate(handle());
}

}  // namespace ingot
