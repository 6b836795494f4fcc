#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/repository/life_cycle.h"
#include "server/repository/listing.h"
#include "server/repository/loader.h"
#include "server/repository/model_manager.h"
#include "server/repository/poll_plan.h"
#include "server/repository/step_graph.h"

namespace ingot::server {

/// Loads and unloads models, and keeps the ensembles in line with their steps. Use it from one
/// thread at a time; a backend that is being loaded may call it again. A model that fails is logged
/// and recorded; Code::kCancelled is thrown if the options' `progress` interrupts a load.
class Deployment {
 public:
  /// Keeps the references. The options' `progress` must be set before anything loads.
  Deployment(const LoaderOptions& options, Repository& repository, Executor& executor,
             const ResponseCache* cache, Hosts* hosts, LifeCycles& life_cycles);

  [[nodiscard]] bool is_loading(const std::string& name) const;
  /// Whether add() could not give a model of that name its first version.
  [[nodiscard]] bool is_taken(const Listing& listing, const std::string& name) const;
  /// If it throws, nothing has changed. `announced` is whether to log it as a client's load is.
  void add(const Listing& listing, const AddedModel& added, bool announced);
  /// Loads models that are new to the listing: all of them, or else it throws and keeps none.
  void load_all_or_none(const Listing& listing, const std::set<std::string>& names);

  /// Each of these should be served from now on, even if it fails.
  void load_at_start(const Listing& listing, const std::set<std::string>& names);
  /// These two throw what the client is told.
  void load(const Listing& listing, const std::string& name, const ModelOverrides& overrides);
  void unload(const std::string& name, bool with_steps);
  /// `look` is the one that the plan was made for.
  void carry_out(const PollPlan& plan, const Listing& listing, const Look& look);

  /// The files of each model's last load, whether or not that succeeded.
  [[nodiscard]] Snapshots tried() const;
  /// Drops what is remembered of the models that are neither listed nor wanted.
  void forget_departed(const Listing& listing);

 private:
  struct Round;
  struct Attempt;

  /// How a model was loaded.
  struct Recipe {
    Snapshot files;
    bool overridden = false;
    std::vector<std::string> steps;
    /// An ensemble's versions without their schedulers, which load it again whatever has become of
    /// its folder.
    std::vector<Model> descriptions;
  };

  struct Failure {
    std::string reason;
    std::vector<std::string> steps;
  };

  struct Record {
    /// Whether it was asked for by name, and not only as a step.
    bool wanted = false;
    Snapshot tried;
    /// Of the last load that succeeded.
    std::optional<Recipe> recipe;
    /// Of the last load, if that failed.
    std::optional<Failure> failure;
  };

  /// Loads a model after its steps, once in a round. The error does not name the model.
  std::optional<Error> load_in(Round& round, const std::string& name,
                               const ModelOverrides& overrides = {});
  Attempt attempt_load(Round& round, const std::string& name, const ModelOverrides& overrides);
  void accept(Round& round, const std::string& name, Attempt attempt,
              const ModelOverrides& overrides);
  void reject(Round& round, const std::string& name, const Attempt& attempt);

  /// Throws unless `step` and all below it are then served.
  void provide_step(Round& round, const std::string& step);
  [[nodiscard]] bool step_needs_load(const Round& round, const std::string& step) const;
  /// Loads an ensemble again on its steps as they are now, or stops serving it.
  void rebuild(const Round& round, const std::string& ensemble);
  /// What must follow when `name` is served anew.
  void update_users_of(Round& round, const std::string& name);
  /// Gives another chance to the ensembles that may have failed for want of `step`.
  void retry_users_of(Round& round, const std::string& step);
  void run_retries(Round& round);

  void serve(const Round& round, const std::string& name, const Models& versions,
             const std::string& reason);
  void withdraw(const std::string& ensemble, const std::string& reason);
  void remove(const std::set<std::string>& names);

  [[nodiscard]] std::set<std::string> without_fixed(std::set<std::string> names) const;
  [[nodiscard]] bool is_served(const std::string& name) const;
  /// The error for a model that is_loading().
  [[nodiscard]] std::string already_loading(const std::string& name) const;
  [[nodiscard]] const Recipe* recipe_of(const std::string& name) const;
  [[nodiscard]] StepGraph step_graph() const;

  Repository& repository_;
  const LoadContext context_;
  LifeCycles& life_cycles_;
  /// Those from add(), which stay whatever happens.
  std::set<std::string> fixed_;
  std::map<std::string, Record> records_;
  /// The models whose loads have begun and not ended, outermost first.
  std::vector<std::string> loading_;
};

}  // namespace ingot::server
