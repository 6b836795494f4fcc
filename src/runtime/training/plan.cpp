#include "runtime/training/plan.h"

#include <cstring>

#include "runtime/buffer.h"
#include "runtime/container.h"
#include "runtime/dtype.h"

namespace ingot::runtime {
namespace {

constexpr ingot_tensor_spec kFloat64Scalar = {.dtype = INGOT_FLOAT64};
constexpr ingot_tensor_spec kInt64Scalar = {.dtype = INGOT_INT64};
constexpr ingot_tensor_spec kRandom = {.dtype = INGOT_UINT64, .rank = 1, .dims = kRandomDims};

/// Whether one tensor can be of both types. A step checks the extents that are left free.
bool agree(const ingot_tensor_spec& a, const ingot_tensor_spec& b) {
  return a.dtype == b.dtype &&
         std::equal(a.dims, a.dims + a.rank, b.dims, b.dims + b.rank,
                    [](std::int64_t x, std::int64_t y) { return x == y || x < 0 || y < 0; });
}

bool place(StateTensor& tensor, TrainingPlan& plan) {
  const ingot_tensor_spec& spec = *tensor.spec;
  const auto bytes = tensor_bytes(spec.dtype, spec.rank, spec.dims);
  const bool is_float = dtype_kind(spec.dtype) == 'f' || spec.dtype == INGOT_BFLOAT16;
  if (!bytes || !is_float) return false;
  tensor.bytes = *bytes;
  tensor.offset = plan.state_bytes;
  const std::size_t padded = round_up(*bytes, INGOT_ALIGNMENT);
  if (padded > PTRDIFF_MAX - plan.state_bytes) return false;
  plan.state_bytes += padded;
  return true;
}

bool lay_out_state(TrainingPlan& plan) {
  const std::size_t stored = plan.first_values.size();
  for (StateTensor& tensor : plan.state) {
    if (tensor.kind == INGOT_STATE_OPTIMIZER) continue;
    if ((tensor.kind != INGOT_STATE_WEIGHT && tensor.kind != INGOT_STATE_STATISTIC) ||
        !place(tensor, plan) || tensor.file_offset % INGOT_ALIGNMENT != 0 ||
        tensor.file_offset > stored || tensor.bytes > stored - tensor.file_offset) {
      return false;
    }
  }
  plan.model_bytes = plan.state_bytes;
  return std::ranges::all_of(plan.state, [&](StateTensor& tensor) {
    return tensor.kind != INGOT_STATE_OPTIMIZER || place(tensor, plan);
  });
}

bool programs_are_in_order(const TrainingPlan& plan) {
  if (plan.stage_count == 0 || plan.programs.size() != std::uint64_t{2} * plan.stage_count + 1) {
    return false;
  }
  for (std::size_t pass = 0; pass < plan.pass_count(); ++pass) {
    Text name;
    name.append("%s%zu", pass + 1 < plan.stage_count ? "forward" : "backward", plan.stage_of(pass));
    if (std::strcmp(plan.pass(pass).name, name.c_str()) != 0) return false;
  }
  return std::strcmp(plan.main().name, "main") == 0 &&
         std::strcmp(plan.update().name, "update") == 0;
}

/// Goes through the programs in order, so that whatever one reads must have been written.
class BindingChecker {
 public:
  explicit BindingChecker(TrainingPlan& plan) : plan_(plan), main_(plan.main()) {}

  [[nodiscard]] bool allocate() {
    return state_writers_.reset(plan_.state.size()) && anchor_writers_.reset(main_.outputs.size());
  }

  /// The name of a program that breaks a rule, or null.
  const char* find_fault() {
    if (!check_main()) return main_.name;
    for (std::size_t i = 1; i < plan_.programs.size(); ++i) {
      program_ = &plan_.programs[i];
      in_update_ = program_ == &plan_.update();
      depth_ = in_update_
                   ? 0
                   : std::min(plan_.stage_count - plan_.stage_of(i - 1), plan_.accumulation_factor);
      if (!check_program()) return program_->name;
    }
    return nullptr;
  }

  [[nodiscard]] bool everything_is_written() const {
    return norm_writer_ != nullptr && std::ranges::count(state_writers_, nullptr) == 0 &&
           std::ranges::count(anchor_writers_, nullptr) == 0;
  }

 private:
  using Writer = const TrainingProgram*;

  bool check_main() {
    std::size_t& count = plan_.input_count;
    for (; count < main_.reads.size() && main_.reads[count].role == INGOT_ROLE_INPUT; ++count) {
      if (main_.reads[count].index != count) return false;
    }
    for (std::size_t i = count; i < main_.reads.size(); ++i) {
      const auto [role, index] = main_.reads[i];
      const bool is_stored = role == INGOT_ROLE_STATE && is_state(index, main_.inputs[i]) &&
                             plan_.state[index].kind != INGOT_STATE_OPTIMIZER;
      const bool is_random =
          role == INGOT_ROLE_RANDOM && index == 0 && agree(main_.inputs[i], kRandom);
      if (!is_stored && !is_random) return false;
    }
    for (std::size_t i = 0; i < main_.writes.size(); ++i) {
      if (main_.writes[i].role != INGOT_ROLE_ANCHOR || main_.writes[i].index != i) return false;
    }
    return true;
  }

  bool check_program() {
    for (std::size_t i = 0; i < program_->reads.size(); ++i) {
      if (!check_read(program_->reads[i], program_->inputs[i])) return false;
    }
    for (std::size_t i = 0; i < program_->writes.size(); ++i) {
      if (!check_write(program_->writes[i], program_->outputs[i])) return false;
    }
    // Any other reader of a statistic could meet it while a later micro-batch is writing it.
    return std::ranges::all_of(program_->reads, [&](ingot_file_binding read) {
      return read.role != INGOT_ROLE_STATE ||
             plan_.state[read.index].kind != INGOT_STATE_STATISTIC ||
             state_writers_[read.index] == program_;
    });
  }

  bool check_read(ingot_file_binding binding, const ingot_tensor_spec& spec) {
    const std::size_t index = binding.index;
    switch (binding.role) {
      case INGOT_ROLE_INPUT:
        return !in_update_ && index < plan_.input_count && agree(spec, main_.inputs[index]);
      case INGOT_ROLE_STATE:
        return is_state(index, spec);
      case INGOT_ROLE_GRADIENT:
        return in_update_ && is_state(index, spec) && plan_.state[index].has_gradient;
      case INGOT_ROLE_STASH: {
        if (in_update_ || index >= plan_.stashes.size()) return false;
        Stash& stash = plan_.stashes[index];
        stash.depth = std::max(stash.depth, depth_);
        return stash.spec != nullptr && agree(spec, *stash.spec);
      }
      case INGOT_ROLE_LEARNING_RATE:
        return index == 0 && agree(spec, kFloat64Scalar);
      case INGOT_ROLE_STEP:
        return index == 0 && agree(spec, kInt64Scalar);
      case INGOT_ROLE_RANDOM:
        return index == 0 && agree(spec, kRandom);
      default:
        return false;
    }
  }

  bool check_write(ingot_file_binding binding, const ingot_tensor_spec& spec) {
    const std::size_t index = binding.index;
    switch (binding.role) {
      case INGOT_ROLE_ANCHOR:
        return !in_update_ && index < main_.outputs.size() && agree(spec, main_.outputs[index]) &&
               claim(anchor_writers_[index]);
      case INGOT_ROLE_STATE:
        return is_state(index, spec) &&
               in_update_ == (plan_.state[index].kind != INGOT_STATE_STATISTIC) &&
               claim(state_writers_[index]);
      case INGOT_ROLE_GRADIENT:
        return !in_update_ && is_state(index, spec) &&
               plan_.state[index].kind == INGOT_STATE_WEIGHT &&
               (spec.dtype == INGOT_FLOAT32 || spec.dtype == INGOT_FLOAT64) &&
               !std::exchange(plan_.state[index].has_gradient, true);
      case INGOT_ROLE_STASH:
        return !in_update_ && index < plan_.stashes.size() && spec.rank == 1 &&
               std::exchange(plan_.stashes[index], {&spec, depth_}).spec == nullptr;
      case INGOT_ROLE_GRADIENT_NORM:
        return in_update_ && index == 0 && agree(spec, kFloat64Scalar) && claim(norm_writer_);
      default:
        return false;
    }
  }

  [[nodiscard]] bool is_state(std::size_t index, const ingot_tensor_spec& spec) const {
    return index < plan_.state.size() && agree(spec, *plan_.state[index].spec);
  }

  bool claim(Writer& writer) { return std::exchange(writer, program_) == nullptr; }

  TrainingPlan& plan_;
  const TrainingProgram& main_;
  Array<Writer> state_writers_;
  Array<Writer> anchor_writers_;
  Writer norm_writer_ = nullptr;

  const TrainingProgram* program_ = nullptr;
  bool in_update_ = false;
  /// How many micro-batches may lie between the forward and backward passes of the program's stage.
  std::size_t depth_ = 0;
};

}  // namespace

ingot_status TrainingPlan::complete(const char* name) {
  if (accumulation_factor == 0 || !programs_are_in_order(*this)) {
    return damaged(name, "its programs for training are malformed");
  }
  if (!lay_out_state(*this)) return damaged(name, "its state for training is malformed");
  BindingChecker checker(*this);
  if (!checker.allocate()) return out_of_memory();
  if (const char* program = checker.find_fault()) {
    return damaged(name, Text().append("the bindings of '%s' are malformed", program).c_str());
  }
  if (!checker.everything_is_written()) {
    return damaged(name, "no program writes one of its anchors, its state or the gradients' norm");
  }
  return INGOT_OK;
}

}  // namespace ingot::runtime
