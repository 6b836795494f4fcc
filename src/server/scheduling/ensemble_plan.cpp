#include "server/scheduling/ensemble_plan.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "core/fail.h"
#include "server/protocol/datatype.h"
#include "server/scheduling/ensemble_binding.h"

namespace ingot::server {
namespace {

using Step = EnsemblePlan::Step;

/// A tensor as one of those that make or take it declares it.
struct Declaration {
  std::string by;
  TensorSpec spec;
  bool batched = false;

  [[nodiscard]] std::span<const Extent> dims() const {
    return std::span(spec.shape).subspan(batched && !spec.shape.empty() ? 1 : 0);
  }
};

bool may_be_equal(std::span<const Extent> a, std::span<const Extent> b) {
  return std::ranges::equal(a, b, [](const Extent& x, const Extent& y) {
    return x.size == y.size || x.size == Extent::kFree || y.size == Extent::kFree;
  });
}

/// Whether `model` calls one by the name `target`, directly or through others.
bool leads_to(const Model& model, const std::string& target, const Repository& repository,
              std::set<std::string>& seen) {
  for (const std::string& name : model.scheduler->callees()) {
    if (name == target) return true;
    if (!seen.insert(name).second) continue;
    for (const std::shared_ptr<const Model>& callee : repository.versions(name)) {
      if (leads_to(*callee, target, repository, seen)) return true;
    }
  }
  return false;
}

class Planner {
 public:
  Planner(const Model& ensemble, const Repository& repository)
      : ensemble_(ensemble),
        repository_(repository),
        plan_{.signature = {.name = ensemble.name,
                            .outputs = ensemble.outputs,
                            .max_batch_size = ensemble.max_batch_size,
                            .decoupled = ensemble.decoupled}} {}

  EnsemblePlan plan(const std::vector<EnsembleStep>& configured) && {
    if (configured.empty()) fail(Code::kInvalidArgument, "ensemble_scheduling has no step");
    for (const TensorSpec& input : ensemble_.inputs) {
      add_tensor(input.name, "the ensemble's input");
      sources_.back().declaration = declared_by_ensemble("input", input);
    }
    std::vector<Step> steps = number_tensors(configured);
    order(std::move(steps));
    for (std::size_t index = 0; index < plan_.steps.size(); ++index) connect(index);
    connect_outputs();
    check_all_are_used();
    return std::move(plan_);
  }

 private:
  struct Source {
    Declaration declaration;
    /// The last decoupled step that it comes through.
    std::optional<std::size_t> stream;
  };

  [[nodiscard]] Declaration declared_by_ensemble(std::string_view role,
                                                 const TensorSpec& spec) const {
    return {fmt::format("the ensemble's {}", role), spec, ensemble_.max_batch_size > 0};
  }

  std::size_t add_tensor(const std::string& name, const std::string& producer) {
    const auto [entry, is_new] = numbers_.try_emplace(name, plan_.tensors.size());
    if (!is_new) {
      fail(Code::kInvalidArgument,
           "the tensor '{}' comes from both {} and {}. Give one of them another name", name,
           sources_[entry->second].declaration.by, producer);
    }
    plan_.tensors.push_back({.name = name});
    sources_.push_back({.declaration = {.by = producer}});
    return entry->second;
  }

  [[nodiscard]] std::size_t number_of(const std::string& name, std::string_view consumer) const {
    const auto found = numbers_.find(name);
    if (found == numbers_.end()) {
      fail(Code::kInvalidArgument,
           "{} needs the tensor '{}', which is neither an input of the ensemble nor in any "
           "output_map. There are: '{}'",
           consumer, name, fmt::join(std::views::keys(numbers_), "', '"));
    }
    return found->second;
  }

  std::vector<Step> number_tensors(const std::vector<EnsembleStep>& configured) {
    std::vector<Step> steps(configured.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const EnsembleStep& given = configured[i];
      steps[i] = {.label = fmt::format("step {} (model '{}')", i + 1, given.model_name),
                  .model_name = given.model_name,
                  .model_version = given.model_version};
      if (given.input_map.empty() || given.output_map.empty()) {
        fail(Code::kInvalidArgument, "{} needs both an input_map and an output_map",
             steps[i].label);
      }
      for (const auto& [name, tensor] : given.output_map) {
        steps[i].outputs.push_back({name, add_tensor(tensor, steps[i].label)});
      }
    }
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const auto& [name, tensor] : configured[i].input_map) {
        steps[i].inputs.push_back({name, number_of(tensor, steps[i].label)});
      }
    }
    return steps;
  }

  void order(std::vector<Step> steps) {
    std::vector<bool> exists(ensemble_.inputs.size(), true);
    exists.resize(plan_.tensors.size());
    const auto can_run = [&](const Step& step) {
      return std::ranges::all_of(step.inputs,
                                 [&](const auto& link) -> bool { return exists[link.tensor]; });
    };
    while (!steps.empty()) {
      const auto next = std::ranges::find_if(steps, can_run);
      if (next == steps.end()) {
        fail(Code::kInvalidArgument, "the tensors form a cycle, so these can never run: {}",
             fmt::join(std::views::transform(steps, &Step::label), ", "));
      }
      for (const EnsemblePlan::Link& link : next->outputs) exists[link.tensor] = true;
      plan_.steps.push_back(std::move(*next));
      steps.erase(next);
    }
  }

  void connect(std::size_t index) {
    Step& step = plan_.steps[index];
    const std::shared_ptr<const Model> model = plan_.model_of(step, repository_, std::nullopt);
    const bool batched = model->max_batch_size > 0;
    if (batched && !model->splits_requests && model->max_batch_size < ensemble_.max_batch_size) {
      fail(Code::kInvalidArgument,
           "max_batch_size is {}, but {} takes batches of at most {}. Lower the one or raise the "
           "other",
           ensemble_.max_batch_size, step.label, model->max_batch_size);
    }
    for (const EnsemblePlan::Link& link : step.inputs) {
      take(link.tensor, {step.label, model->inputs[input_index(*model, link.name)], batched});
      check_same_stream(step.inputs[0].tensor, link.tensor, step.label);
      plan_.tensors[link.tensor].consumers.push_back(index);
    }
    for (const TensorSpec& input : model->inputs) {
      if (!input.optional &&
          std::ranges::count(step.inputs, input.name, &EnsemblePlan::Link::name) == 0) {
        fail(Code::kInvalidArgument, "{} needs its input '{}': add that to the input_map",
             step.label, input.name);
      }
    }
    step.decoupled = model->decoupled;
    if (step.decoupled && !ensemble_.decoupled) {
      fail(Code::kInvalidArgument,
           "{} is decoupled, so the ensemble must be: add model_transaction_policy {{ decoupled: "
           "true }}",
           step.label);
    }
    for (const EnsemblePlan::Link& link : step.outputs) {
      sources_[link.tensor] = {
          .declaration = {step.label, model->outputs[output_index(*model, link.name)], batched},
          .stream = step.decoupled ? index : sources_[step.inputs[0].tensor].stream};
    }
  }

  void connect_outputs() {
    for (const TensorSpec& output : ensemble_.outputs) {
      const std::size_t tensor = number_of(output.name, "the ensemble's output");
      plan_.outputs.push_back(tensor);
      take(tensor, declared_by_ensemble("output", output));
      check_same_stream(plan_.outputs[0], tensor, "the ensemble's response");
      plan_.streaming_step = sources_[tensor].stream;
    }
  }

  void take(std::size_t tensor, const Declaration& taken) const {
    const Declaration& made = sources_[tensor].declaration;
    // Between a model that batches and one that does not, a batch axis of 1 may come or go.
    const bool shapes_agree =
        may_be_equal(made.spec.shape, taken.spec.shape) || may_be_equal(made.dims(), taken.dims());
    if (made.spec.dtype == taken.spec.dtype && shapes_agree) return;
    fail(Code::kInvalidArgument, "the tensor '{}' is {} {} from {}, but {} expects {} {}",
         plan_.tensors[tensor].name, datatype_of(made.spec.dtype), to_string(made.spec.shape),
         made.by, taken.by, datatype_of(taken.spec.dtype), to_string(taken.spec.shape));
  }

  void check_same_stream(std::size_t a, std::size_t b, std::string_view consumer) const {
    if (sources_[a].stream == sources_[b].stream) return;
    const auto origin = [&](std::size_t tensor) -> std::string {
      const std::optional<std::size_t> stream = sources_[tensor].stream;
      return stream ? "each response of " + plan_.steps[*stream].label : "the request";
    };
    fail(Code::kInvalidArgument,
         "{} cannot pair the tensor '{}', which comes once for {}, with '{}', which comes once for "
         "{}. Pass both through the same decoupled steps",
         consumer, plan_.tensors[a].name, origin(a), plan_.tensors[b].name, origin(b));
  }

  void check_all_are_used() const {
    for (std::size_t tensor = 0; tensor < plan_.tensors.size(); ++tensor) {
      if (!plan_.tensors[tensor].consumers.empty()) continue;
      if (std::ranges::count(plan_.outputs, tensor) > 0) continue;
      fail(Code::kInvalidArgument,
           "the tensor '{}' from {} is unused. Remove it, or make it a step's input or an output "
           "of the ensemble",
           plan_.tensors[tensor].name, sources_[tensor].declaration.by);
    }
  }

  const Model& ensemble_;
  const Repository& repository_;
  EnsemblePlan plan_;
  std::map<std::string, std::size_t> numbers_;
  /// One for each tensor.
  std::vector<Source> sources_;
};

}  // namespace

std::shared_ptr<const Model> EnsemblePlan::model_of(
    const Step& step, const Repository& repository,
    const std::optional<SequenceStep>& sequence) const {
  if (step.model_name != signature.name) {
    std::shared_ptr<const Model> model =
        repository.find(step.model_name, step.model_version, [&] { return sequence; });
    std::set<std::string> seen;
    if (!leads_to(*model, signature.name, repository, seen)) return model;
  }
  fail(Code::kInvalidArgument, "{} leads back to the ensemble, which cannot contain itself",
       step.label);
}

EnsemblePlan plan_ensemble(const Model& ensemble, const std::vector<EnsembleStep>& steps,
                           const Repository& repository) {
  try {
    return Planner(ensemble, repository).plan(steps);
  } catch (const Error& error) {
    throw in_ensemble(ensemble.name, error);
  }
}

Error in_ensemble(const std::string& name, const Error& error, const EnsemblePlan::Step* step) {
  // Triton's words and then the cause, as clients match them.
  return {error.code(), fmt::format("in ensemble '{}', {}{}", name, error.what(),
                                    step != nullptr ? ", at " + step->label : "")};
}

}  // namespace ingot::server
