#include "fake_training.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <numeric>
#include <span>
#include <sstream>

namespace ingot::runtime {
namespace {

constexpr std::size_t kMostPrograms = 12;

/// The one whose programs are running.
const FakeTraining* running = nullptr;

// The stashes of a stage.
std::uint32_t kept_by(std::uint32_t stage) { return 3 * stage; }
std::uint32_t activation_after(std::uint32_t stage) { return 3 * stage + 1; }
std::uint32_t gradient_after(std::uint32_t stage) { return 3 * stage + 2; }

ingot_dtype weight_dtype(std::uint32_t stage) { return stage == 1 ? INGOT_FLOAT64 : INGOT_FLOAT32; }

double element(const void* data, std::int32_t dtype, std::size_t index) {
  return dtype == INGOT_FLOAT64 ? static_cast<const double*>(data)[index]
                                : static_cast<const float*>(data)[index];
}

void set_element(void* data, std::int32_t dtype, std::size_t index, double value) {
  if (dtype == INGOT_FLOAT64) {
    static_cast<double*>(data)[index] = value;
  } else {
    static_cast<float*>(data)[index] = static_cast<float>(value);
  }
}

class Program {
 public:
  Program(ingot_abi_call* call, std::uint32_t index)
      : call_(call),
        file_(running->file),
        record_(file_.programs[index]),
        index_(index),
        stages_(file_.training[0].stage_count),
        stage_(std::min(index - 1, 2 * stages_ - 1 - index)) {}

  void run() {
    if (call_->profile != nullptr) call_->profile(call_, 0, 0);
    if (index_ > 0 && running->hook) visit();
    if (call_->status != INGOT_OK) return;
    if (index_ == 0) {
      evaluate();
    } else if (index_ == 2 * stages_) {
      update();
    } else {
      if (index_ == 1) begin_micro_batch();
      index_ < stages_ ? forward() : backward();
    }
    if (call_->profile != nullptr) call_->profile(call_, 0, 1);
  }

 private:
  using Vector = std::vector<float>;

  const ingot_abi_tensor& input(ingot_role role, std::uint32_t index = 0) const {
    std::size_t i = 0;
    const ingot_file_binding* bindings = &file_.bindings[record_.first_tensor];
    while (bindings[i].role != role || bindings[i].index != index) ++i;
    return call_->inputs[i];
  }

  template <typename T>
  const T* read(ingot_role role, std::uint32_t index = 0) const {
    return static_cast<const T*>(input(role, index).data);
  }

  Vector read_vector(ingot_role role, std::uint32_t index = 0) const {
    return {read<float>(role, index), read<float>(role, index) + input(role, index).dims[0]};
  }

  /// Null once the call has failed.
  void* output(ingot_role role, std::uint32_t index, std::int64_t length) const {
    if (call_->status != INGOT_OK) return nullptr;
    const std::size_t first = record_.first_tensor + record_.input_count;
    return call_->allocate_output(call_, file_.find(index_, role, index) - first, &length);
  }

  template <typename T>
  void write(ingot_role role, std::uint32_t index, const std::vector<T>& values) const {
    if (void* data = output(role, index, std::ssize(values))) {
      std::ranges::copy(values, static_cast<T*>(data));
    }
  }

  Vector scaled(Vector values, std::uint32_t stage) const {
    const double weight = element(read<void>(INGOT_ROLE_STATE, stage), weight_dtype(stage), 0);
    for (float& value : values) value *= static_cast<float>(weight);
    return values;
  }

  Vector entering() const {
    return stage_ == 0 ? read_vector(INGOT_ROLE_INPUT)
                       : read_vector(INGOT_ROLE_STASH, activation_after(stage_ - 1));
  }

  void write_loss(const Vector& values) const {
    write(INGOT_ROLE_ANCHOR, 0, Vector{std::accumulate(values.begin(), values.end(), 0.0F)});
  }

  void write_random() const {
    const auto* random = read<std::uint64_t>(INGOT_ROLE_RANDOM);
    write(INGOT_ROLE_ANCHOR, 1, std::vector(random, random + 2));
  }

  void visit() const {
    const std::uint64_t count = read<std::uint64_t>(INGOT_ROLE_RANDOM)[1];
    const bool has_kept = index_ > stages_ && index_ < 2 * stages_;
    running->hook({call_, &file_.strings[record_.name], stage_,
                   count % file_.training[0].accumulation_factor,
                   has_kept ? read<void>(INGOT_ROLE_STASH, kept_by(stage_)) : nullptr});
  }

  void evaluate() const {
    Vector values = read_vector(INGOT_ROLE_INPUT);
    for (std::uint32_t stage = 0; stage < stages_; ++stage) values = scaled(values, stage);
    write_loss(values);
    write_random();
  }

  void begin_micro_batch() const {
    write(INGOT_ROLE_STATE, stages_,
          Vector{*read<float>(INGOT_ROLE_STATE, stages_) / 2 + *read<float>(INGOT_ROLE_INPUT)});
    write_random();
  }

  void forward() const {
    write(INGOT_ROLE_STASH, kept_by(stage_), entering());
    write(INGOT_ROLE_STASH, activation_after(stage_), scaled(entering(), stage_));
  }

  void backward() const {
    const bool last = stage_ + 1 == stages_;
    const Vector values = last ? entering() : read_vector(INGOT_ROLE_STASH, kept_by(stage_));
    const Vector gradient =
        last ? Vector(values.size(), 1) : read_vector(INGOT_ROLE_STASH, gradient_after(stage_));
    ASSERT_EQ(values.size(), gradient.size());
    if (last) write_loss(scaled(values, stage_));
    if (stage_ > 0) write(INGOT_ROLE_STASH, gradient_after(stage_ - 1), scaled(gradient, stage_));
    const float sum = std::inner_product(values.begin(), values.end(), gradient.begin(), 0.0F);
    void* data = output(INGOT_ROLE_GRADIENT, stage_, kWeightLength);
    for (std::size_t i = 0; data != nullptr && i < kWeightLength; ++i) {
      set_element(data, weight_dtype(stage_), i, sum);
    }
  }

  void update() const {
    const double rate = *read<double>(INGOT_ROLE_LEARNING_RATE);
    double norm = 0;
    for (std::uint32_t stage = 0; stage < stages_; ++stage) {
      const ingot_dtype dtype = weight_dtype(stage);
      const void* weight = read<void>(INGOT_ROLE_STATE, stage);
      const void* gradient = read<void>(INGOT_ROLE_GRADIENT, stage);
      void* data = output(INGOT_ROLE_STATE, stage, kWeightLength);
      for (std::size_t i = 0; i < kWeightLength; ++i) {
        set_element(data, dtype, i, element(weight, dtype, i) - rate * element(gradient, dtype, i));
      }
      norm = std::hypot(norm, element(gradient, dtype, 0));
    }
    const auto number = static_cast<float>(*read<std::int64_t>(INGOT_ROLE_STEP));
    write(INGOT_ROLE_STATE, stages_ + 1,
          Vector{*read<float>(INGOT_ROLE_STATE, stages_ + 1) + number});
    write(INGOT_ROLE_GRADIENT_NORM, 0, std::vector{norm});
  }

  ingot_abi_call* call_;
  const FakeTrainingFile& file_;
  const ingot_file_program& record_;
  std::uint32_t index_;
  std::uint32_t stages_;
  std::uint32_t stage_;
};

constexpr auto kEntries = []<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
  return std::array<ingot_abi_program, kMostPrograms>{
      [](ingot_abi_call* call) { Program(call, kIndex).run(); }...};
}(std::make_index_sequence<kMostPrograms>());

using Bindings = std::vector<ingot_file_binding>;

void add_tensor(FakeFile& file, ingot_file_binding binding) {
  const auto add = [&](const std::string& name, ingot_dtype dtype, std::int64_t length = 0) {
    file.tensors.push_back({file.add_string(name), dtype, length != 0 ? 1U : 0U,
                            static_cast<std::uint32_t>(file.dims.size())});
    file.dims.push_back({length});
    file.bindings.push_back(binding);
  };
  const std::uint32_t stages = file.training[0].stage_count;
  const std::uint32_t index = binding.index;
  switch (binding.role) {
    case INGOT_ROLE_INPUT:
      return add("x", INGOT_FLOAT32, -1);
    case INGOT_ROLE_ANCHOR:
      return index == 0 ? add("loss", INGOT_FLOAT32) : add("random", INGOT_UINT64, 2);
    case INGOT_ROLE_STATE:
    case INGOT_ROLE_GRADIENT:
      if (index >= stages) return add(index == stages ? "mean" : "count", INGOT_FLOAT32, 1);
      return add("w" + std::to_string(index), weight_dtype(index), kWeightLength);
    case INGOT_ROLE_STASH:
      return add("stash", INGOT_FLOAT32, -1);
    case INGOT_ROLE_STEP:
      return add("step", INGOT_INT64);
    case INGOT_ROLE_RANDOM:
      return add("random", INGOT_UINT64, 2);
    default:
      return add("scalar", INGOT_FLOAT64);
  }
}

void add_program(FakeFile& file, const std::string& name, Bindings reads, const Bindings& writes) {
  reads.push_back({INGOT_ROLE_RANDOM});
  file.programs.push_back({.name = file.add_string(name),
                           .entry = FakeFile::entry(file.programs.size()),
                           .first_tensor = static_cast<std::uint32_t>(file.tensors.size()),
                           .input_count = static_cast<std::uint32_t>(reads.size()),
                           .output_count = static_cast<std::uint32_t>(writes.size()),
                           .reserved = static_cast<std::uint32_t>(file.programs.size())});
  for (const Bindings& bindings : {reads, writes}) {
    for (const ingot_file_binding binding : bindings) add_tensor(file, binding);
  }
}

void add_pass(FakeFile& file, std::uint32_t stage, bool forward, bool backward) {
  Bindings reads = {{INGOT_ROLE_STATE, stage}};
  Bindings writes;
  if (forward && stage == 0) {
    const ingot_file_binding mean = {INGOT_ROLE_STATE, file.training[0].stage_count};
    reads.insert(reads.end(), {{INGOT_ROLE_INPUT}, mean});
    writes = {mean, {INGOT_ROLE_ANCHOR, 1}};
  }
  if (forward && stage > 0) reads.push_back({INGOT_ROLE_STASH, activation_after(stage - 1)});
  if (forward && backward) {
    writes.push_back({INGOT_ROLE_ANCHOR, 0});
  } else {
    Bindings& stashes = forward ? writes : reads;
    stashes.push_back({INGOT_ROLE_STASH, kept_by(stage)});
    stashes.push_back(
        {INGOT_ROLE_STASH, forward ? activation_after(stage) : gradient_after(stage)});
  }
  if (backward) writes.push_back({INGOT_ROLE_GRADIENT, stage});
  if (backward && stage > 0) writes.push_back({INGOT_ROLE_STASH, gradient_after(stage - 1)});
  add_program(file, (backward ? "backward" : "forward") + std::to_string(stage), reads, writes);
}

void add_state(FakeFile& file, std::uint32_t index, ingot_state_kind kind) {
  file.state_tensors.push_back(
      {static_cast<std::uint32_t>(file.tensors.size()), kind, file.state.size()});
  add_tensor(file, {INGOT_ROLE_STATE, index});
  if (kind == INGOT_STATE_OPTIMIZER) return;
  const auto dtype = static_cast<std::int32_t>(file.tensors.back().dtype);
  const std::size_t length = file.dims.back().size;
  std::string values(length * ingot_dtype_size(dtype), '\0');
  for (std::size_t i = 0; i < length; ++i) set_element(values.data(), dtype, i, index + 1);
  file.state += values + std::string(-values.size() % INGOT_ALIGNMENT, '\0');
}

}  // namespace

FakeTrainingFile::FakeTrainingFile(std::uint32_t stages, std::uint32_t accumulation_factor)
    : FakeFile(nullptr) {
  programs.clear();
  tensors.clear();
  weights = {{reinterpret_cast<const char*>(kEntries.data()), sizeof kEntries}};
  training = {{add_string("identity"), stages, accumulation_factor, 3 * (stages - 1)}};

  Bindings evaluated = {{INGOT_ROLE_INPUT}};
  Bindings read = {{INGOT_ROLE_LEARNING_RATE}, {INGOT_ROLE_STEP}, {INGOT_ROLE_STATE, stages + 1}};
  Bindings updated = {{INGOT_ROLE_GRADIENT_NORM}, {INGOT_ROLE_STATE, stages + 1}};
  for (std::uint32_t stage = 0; stage < stages; ++stage) {
    for (Bindings* each : {&evaluated, &read, &updated}) each->push_back({INGOT_ROLE_STATE, stage});
    read.push_back({INGOT_ROLE_GRADIENT, stage});
  }
  add_program(*this, "main", evaluated, {{INGOT_ROLE_ANCHOR, 0}, {INGOT_ROLE_ANCHOR, 1}});
  for (std::uint32_t stage = 0; stage < stages; ++stage) {
    add_pass(*this, stage, true, stage + 1 == stages);
  }
  for (std::uint32_t stage = stages - 1; stage-- > 0;) add_pass(*this, stage, false, true);
  add_program(*this, "update", read, updated);

  for (std::uint32_t stage = 0; stage < stages; ++stage) {
    add_state(*this, stage, INGOT_STATE_WEIGHT);
  }
  add_state(*this, stages, INGOT_STATE_STATISTIC);
  add_state(*this, stages + 1, INGOT_STATE_OPTIMIZER);
}

std::size_t FakeTrainingFile::find(std::size_t program, ingot_role role,
                                   std::uint32_t index) const {
  const ingot_file_program& record = programs[program];
  std::size_t i = record.first_tensor + record.input_count + record.output_count - 1;
  while (bindings.at(i).role != role || bindings[i].index != index) --i;
  return i;
}

FakeTraining::FakeTraining(FakeTrainingFile made, const ingot_trainer_options& settings)
    : file(std::move(made)), opened(file.bytes()) {
  EXPECT_EQ(opened.message, "");
  EXPECT_EQ(outcome(ingot_trainer_create(opened.executable.get(), &settings, &trainer)), "");
  for (std::size_t i = 0; i < file.training[0].accumulation_factor; ++i)
    x.emplace_back(i + 1, 0.125F);
  outputs.resize(2 * x.size());
}

FakeTraining::~FakeTraining() {
  free_outputs();
  ingot_trainer_destroy(trainer);
}

std::string FakeTraining::step() {
  running = this;
  free_outputs();
  std::vector<std::int64_t> lengths(x.size());
  std::vector<ingot_input> inputs;
  for (std::size_t i = 0; i < x.size(); ++i) {
    lengths[i] = std::ssize(x[i]);
    inputs.push_back({x[i].data(), std::span(x[i]).size_bytes(), INGOT_FLOAT32, 1, &lengths[i]});
  }
  const std::vector<ingot_output> before = outputs;
  const ingot_status result = ingot_trainer_step(trainer, inputs.data(), inputs.size(),
                                                 outputs.data(), outputs.size(), &options);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (before[i].data != nullptr) continue;
    EXPECT_EQ(outputs[i].data != nullptr, result == INGOT_OK) << "output " << i;
    if (options.allocate_output == nullptr) owned_.push_back(outputs[i].data);
  }
  return outcome(result);
}

std::string FakeTraining::save(const std::string& path) {
  return outcome(ingot_trainer_save(trainer, path.c_str()));
}

std::string FakeTraining::load(const std::string& path) {
  return outcome(ingot_trainer_load(trainer, path.c_str()));
}

float FakeTraining::evaluate(bool trained) {
  running = this;
  const std::int64_t length = std::ssize(x[0]);
  const ingot_input input = {x[0].data(), std::span(x[0]).size_bytes(), INGOT_FLOAT32, 1, &length};
  float value = NAN;
  std::uint64_t drawn[2];
  ingot_output results[] = {{&value, sizeof value}, {drawn, sizeof drawn}};
  EXPECT_EQ(outcome(trained ? ingot_trainer_forward(trainer, &input, 1, results, 2, nullptr)
                            : ingot_run(opened.executable.get(), &input, 1, results, 2, nullptr)),
            "");
  return value;
}

std::vector<double> FakeTraining::state() const {
  std::vector<double> values;
  for (std::size_t i = 0; const auto* spec = ingot_state_spec(opened.executable.get(), i); ++i) {
    values.push_back(element(ingot_trainer_state(trainer, i), spec->dtype, spec->dims[0] - 1));
  }
  return values;
}

std::string FakeTraining::snapshot() const {
  const std::string path = testing::TempDir() + "snapshot" + std::to_string(getpid());
  EXPECT_EQ(ingot_trainer_save(trainer, path.c_str()), INGOT_OK);
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  std::remove(path.c_str());
  return bytes.str();
}

float FakeTraining::loss(std::size_t micro_batch) const {
  return *static_cast<const float*>(outputs[2 * micro_batch].data);
}

std::array<std::uint64_t, 2> FakeTraining::random(std::size_t micro_batch) const {
  const auto* values = static_cast<const std::uint64_t*>(outputs[2 * micro_batch + 1].data);
  return {values[0], values[1]};
}

std::string FakeTraining::outcome(ingot_status result) {
  status = result;
  return result == INGOT_OK ? "" : ingot_error_message();
}

void FakeTraining::free_outputs() {
  for (void* data : std::exchange(owned_, {})) {
    std::ranges::replace_if(
        outputs, [&](const ingot_output& output) { return output.data == data; }, ingot_output{});
    ingot_free(data);
  }
}

}  // namespace ingot::runtime
