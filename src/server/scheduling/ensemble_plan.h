#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/scheduling/ensemble.h"

namespace ingot::server {

/// An ensemble's steps as a checked graph. It knows their models only by name.
struct EnsemblePlan {
  struct Link {
    /// The step's name for the tensor.
    std::string name;
    std::size_t tensor = 0;
  };

  struct Step {
    /// Such as "step 2 (model 'm')", counting from 1 as in the configuration.
    std::string label;
    std::string model_name;
    std::string model_version;
    std::vector<Link> inputs;
    std::vector<Link> outputs;
    bool decoupled = false;
  };

  struct Value {
    std::string name;
    /// The steps that take it, once for each input that it is mapped to.
    std::vector<std::size_t> consumers;
  };

  /// The ensemble as its steps see it, which a reshape sets apart from a request's model.
  Model signature;
  /// The ensemble's inputs come first.
  std::vector<Value> tensors;
  /// For each of the ensemble's outputs, its tensor.
  std::vector<std::size_t> outputs;
  /// Each after those whose outputs it takes.
  std::vector<Step> steps;
  /// The last decoupled step. Each of its responses leads to one of the ensemble's.
  std::optional<std::size_t> streaming_step;

  /// The model that a step now stands for. Throws if there is none or if it leads back here.
  [[nodiscard]] std::shared_ptr<const Model> model_of(
      const Step& step, const Repository& repository,
      const std::optional<SequenceStep>& sequence) const;
};

/// Throws as make_ensemble() does.
EnsemblePlan plan_ensemble(const Model& ensemble, const std::vector<EnsembleStep>& steps,
                           const Repository& repository);

/// `error`, said of an ensemble and perhaps of one of its steps.
Error in_ensemble(const std::string& name, const Error& error,
                  const EnsemblePlan::Step* step = nullptr);

}  // namespace ingot::server
