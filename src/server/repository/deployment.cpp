#include "server/repository/deployment.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "server/repository/uploaded_folder.h"

namespace ingot::server {
namespace {

/// How often a load begins again because its files changed meanwhile. A poll just comes back later.
constexpr int kMaxRetries = 2;

constexpr const char* kFixedModel =
    "that is the name of a file on the command line or of a model that the server's program added, "
    "which is served until the server stops";

/// A repository's, or one that holds a client's files for as long as anything needs them.
ModelFolder folder_for(const Listing& listing, const std::string& name,
                       const ModelOverrides& overrides) {
  if (overrides.files.empty()) return {name, folder_of(listing, name), overrides.config_json};
  const auto upload = std::make_shared<UploadedFolder>(overrides.files);
  return {name, upload->path(), overrides.config_json, upload};
}

/// Nothing unless the model is a model.py.
std::optional<std::string> digest_of_python_sources(const ModelFolder& folder,
                                                    const LoaderOptions& options) {
  const std::vector<std::filesystem::path> sources = python_sources(folder, options);
  if (sources.empty()) return {};
  return digest_of_files(sources);
}

/// Keeps a name on a stack for as long as it exists.
class Pushed {
 public:
  Pushed(std::vector<std::string>& stack, const std::string& name) : stack_(stack) {
    stack.push_back(name);
  }
  Pushed(const Pushed&) = delete;
  Pushed& operator=(const Pushed&) = delete;
  ~Pushed() { stack_.pop_back(); }

 private:
  std::vector<std::string>& stack_;
};

std::string load_failure(const std::string& name, std::string_view reason) {
  return fmt::format("failed to load '{}', {}", name, reason);
}

std::string lack_of(const std::string& step) {
  return fmt::format("it needs the model '{}', which is not loaded", step);
}

}  // namespace

/// The loads that the start, one request or one poll brings about.
struct Deployment::Round {
  enum class Cause : std::uint8_t { kStart, kRequest, kPoll };

  Cause cause;
  const Listing& listing;
  /// Any other model loads only as a step of these.
  std::set<std::string> asked;
  /// For a poll: the files that it has seen at rest, and the models that it waits for.
  const Look* look = nullptr;
  std::set<std::string> settling;

  /// The ensembles whose steps are being provided, outermost first.
  std::vector<std::string> path;
  std::map<std::string, std::optional<Error>> outcomes;
  /// For a request: the ensembles that failed at the start, and whose steps are now all there.
  std::set<std::string> retries;
};

struct Deployment::Attempt {
  Snapshot files;
  std::vector<std::string> steps;
  Models versions;
  std::optional<Error> error;
  /// Whether the error may be due only to files that are still changing.
  bool premature = false;
};

Deployment::Deployment(const LoaderOptions& options, Repository& repository, Executor& executor,
                       const ResponseCache* cache, Hosts* hosts, LifeCycles& life_cycles)
    : repository_(repository),
      context_{options, executor, repository, cache, hosts},
      life_cycles_(life_cycles) {}

bool Deployment::is_taken(const Listing& listing, const std::string& name) const {
  return is_served(name) || is_loading(name) || recipe_of(name) != nullptr ||
         listing.folders.contains(name);
}

void Deployment::add(const Listing& listing, const AddedModel& added, bool announced) {
  const std::string& name = added.name;
  if (is_loading(name)) throw Error(Code::kInvalidArgument, already_loading(name));
  if (!fixed_.contains(name) && is_taken(listing, name)) {
    fail(Code::kInvalidArgument,
         "two models are named '{}': a model repository has one already. Choose another name",
         name);
  }
  Models versions = repository_.versions(name);
  if (std::ranges::count(versions, added.version, &Model::version) > 0) {
    fail(Code::kInvalidArgument,
         "model '{}' has a version {} already: choose another version, or another name", name,
         added.version);
  }
  {
    const Pushed loading(loading_, name);
    versions.push_back(load_added(added, context_));
  }
  fixed_.insert(name);
  // What is left of a load that found no folder.
  records_.erase(name);
  Round round{.cause = announced ? Round::Cause::kRequest : Round::Cause::kStart,
              .listing = listing};
  life_cycles_.record(name, Event::kBeginLoad);
  serve(round, name, versions, "");
  update_users_of(round, name);
  run_retries(round);
}

void Deployment::load_all_or_none(const Listing& listing, const std::set<std::string>& names) {
  Round round{.cause = Round::Cause::kRequest, .listing = listing, .asked = names};
  try {
    for (const std::string& name : names) {
      if (is_served(name)) continue;
      if (const std::optional<Error> error = load_in(round, name)) {
        throw Error(error->code(), load_failure(name, error->what()));
      }
    }
  } catch (...) {
    remove(names);
    throw;
  }
  run_retries(round);
}

void Deployment::load_at_start(const Listing& listing, const std::set<std::string>& names) {
  Round round{.cause = Round::Cause::kStart, .listing = listing, .asked = without_fixed(names)};
  for (const std::string& name : round.asked) {
    // Another model may have loaded it.
    if (!is_served(name)) load_in(round, name);
  }
}

void Deployment::load(const Listing& listing, const std::string& name,
                      const ModelOverrides& overrides) {
  if (fixed_.contains(name)) throw Error(Code::kInvalidArgument, load_failure(name, kFixedModel));
  Round round{.cause = Round::Cause::kRequest, .listing = listing, .asked = {name}};
  const std::optional<Error> error = load_in(round, name, overrides);
  run_retries(round);
  if (!error) return;
  // To a client, a missing file or operator is a fault in the model, not an unknown model or route.
  const bool found = listing.folders.contains(name) || !overrides.files.empty();
  const bool invalid =
      error->code() == Code::kUnsupported || (error->code() == Code::kNotFound && found);
  throw Error(invalid ? Code::kInvalidArgument : error->code(), load_failure(name, error->what()));
}

void Deployment::unload(const std::string& name, bool with_steps) {
  if (fixed_.contains(name)) {
    fail(Code::kInvalidArgument, "failed to unload '{}', {}", name, kFixedModel);
  }
  if (is_loading(name)) {
    fail(Code::kInvalidArgument, "failed to unload '{}', {}", name, already_loading(name));
  }
  const auto found = records_.find(name);
  if (found == records_.end()) return;
  if (!with_steps) return remove({name});

  StepGraph graph = step_graph();
  if (const std::optional<Failure>& failure = found->second.failure) {
    std::ranges::copy(failure->steps, std::back_inserter(graph[name]));
  }
  std::set<std::string> kept = fixed_;
  kept.insert(loading_.begin(), loading_.end());
  for (const auto& [other, record] : records_) {
    if (record.wanted) kept.insert(other);
  }
  remove(with_unshared_steps(graph, name, kept));
}

void Deployment::carry_out(const PollPlan& plan, const Listing& listing, const Look& look) {
  Round round{.cause = Round::Cause::kPoll,
              .listing = listing,
              .asked = plan.load,
              .look = &look,
              .settling = plan.settling};
  // Loads come first, so that an ensemble that moves from one step to another is never without.
  for (const std::string& name : plan.load) {
    if (fixed_.contains(name)) {
      records_[name].tried = look.models.at(name);
      log::error("{}", load_failure(name, kFixedModel));
    } else {
      load_in(round, name);
    }
  }
  remove(without_fixed(plan.unload));
}

Snapshots Deployment::tried() const {
  Snapshots snapshots;
  for (const auto& [name, record] : records_) snapshots.emplace(name, record.tried);
  return snapshots;
}

void Deployment::forget_departed(const Listing& listing) {
  std::erase_if(records_, [&](const auto& entry) {
    const auto& [name, record] = entry;
    return !record.wanted && !record.recipe && !listing.folders.contains(name);
  });
  life_cycles_.forget_departed(listing);
}

std::optional<Error> Deployment::load_in(Round& round, const std::string& name,
                                         const ModelOverrides& overrides) {
  if (const auto known = round.outcomes.find(name); known != round.outcomes.end()) {
    return known->second;
  }
  if (is_loading(name)) return Error(Code::kInvalidArgument, already_loading(name));
  Attempt attempt = attempt_load(round, name, overrides);
  for (int retry = 0; attempt.premature && !round.look && retry < kMaxRetries; ++retry) {
    attempt = attempt_load(round, name, overrides);
  }
  round.outcomes[name] = attempt.error;
  if (attempt.error) {
    reject(round, name, attempt);
  } else {
    accept(round, name, std::move(attempt), overrides);
  }
  return round.outcomes[name];
}

Deployment::Attempt Deployment::attempt_load(Round& round, const std::string& name,
                                             const ModelOverrides& overrides) {
  const auto check_interruption = [&] { context_.options.compile_settings.progress("load", 0); };
  check_interruption();
  Attempt attempt{.files = round.look ? round.look->models.at(name)
                                      : take_snapshot(round.listing, name)};
  const Pushed loading(loading_, name);
  const std::size_t depth = round.path.size();
  ModelFolder folder;
  std::optional<std::string> sources;
  try {
    folder = folder_for(round.listing, name, overrides);
    sources = digest_of_python_sources(folder, context_.options);
    attempt.steps = dependencies_of(folder, context_.options);
    round.path.push_back(name);
    for (const std::string& step : attempt.steps) provide_step(round, step);
    life_cycles_.record(name, Event::kBeginLoad);
    attempt.versions = load_folder(folder, context_);
  } catch (...) {
    attempt.error = current_error();
  }
  round.path.resize(depth);

  if (attempt.error) {
    // An interruption may look like any error, as when Ctrl-C reaches the compiler first.
    try {
      check_interruption();
    } catch (const Error& interruption) {
      life_cycles_.record(name, Event::kFail, interruption.what());
      throw;
    }
    attempt.premature = std::ranges::any_of(
        attempt.steps, [&](const std::string& step) { return round.settling.contains(step); });
  }
  if (!overrides.files.empty()) return attempt;
  const Snapshot files = take_snapshot(round.listing, name);
  // What else has changed in a Python model's folder is taken for the model's own doing.
  if (sources && sources == digest_of_python_sources(folder, context_.options))
    attempt.files = files;
  if (files != attempt.files) {
    attempt.versions.clear();
    attempt.error = Error(Code::kUnavailable, "its files changed while it was loading");
    attempt.premature = true;
  }
  return attempt;
}

void Deployment::accept(Round& round, const std::string& name, Attempt attempt,
                        const ModelOverrides& overrides) {
  Record& record = records_[name];
  record.wanted = record.wanted || round.asked.contains(name);
  record.tried = attempt.files;
  record.failure.reset();
  record.recipe = Recipe{.files = std::move(attempt.files),
                         .overridden = overrides.config_json.has_value(),
                         .steps = std::move(attempt.steps)};
  if (!record.recipe->steps.empty()) {
    for (const std::shared_ptr<const Model>& version : attempt.versions) {
      record.recipe->descriptions.emplace_back(*version).scheduler = nullptr;
    }
  }
  serve(round, name, attempt.versions, "");
  update_users_of(round, name);
}

void Deployment::reject(Round& round, const std::string& name, const Attempt& attempt) {
  const std::string why = attempt.error->what();
  const std::string reason =
      is_served(name) ? why + " (the model that was loaded before is still served)" : why;
  Record& record = records_[name];
  record.tried = attempt.files;
  record.failure = {reason, attempt.steps};
  if (attempt.premature && round.look) {
    record.tried.digest.clear();
    round.settling.insert(name);
    log::debug("{}: waiting for files to stop changing: {}", name, why);
  } else {
    // A client hears of its failure. Of any other, readiness has to tell.
    if (round.cause != Round::Cause::kRequest && round.asked.contains(name)) {
      record.wanted = true;
      life_cycles_.require(name);
    }
    log::error("{}", load_failure(name, reason));
  }
  life_cycles_.record(name, Event::kFail, reason);
}

void Deployment::provide_step(Round& round, const std::string& step) {
  if (const auto start = std::ranges::find(round.path, step); start != round.path.end()) {
    fail(Code::kInvalidArgument, "ensembles cannot use each other in a cycle: {} -> {}",
         fmt::join(start, round.path.end(), " -> "), step);
  }
  if (step_needs_load(round, step)) {
    const std::optional<Error> error = load_in(round, step);
    // A poll has nobody to tell that an older step is served, and makes do with that.
    if (error && !(round.look && is_served(step))) {
      fail(error->code(), "its step '{}' failed to load: {}", step, error->what());
    }
  }
  if (const Recipe* recipe = recipe_of(step)) {
    const Pushed providing(round.path, step);
    // A copy, since a step's own code may unload this ensemble.
    for (const std::string& inner : std::vector(recipe->steps)) provide_step(round, inner);
  }
  if (!is_served(step)) throw Error(Code::kInvalidArgument, lack_of(step));
}

bool Deployment::step_needs_load(const Round& round, const std::string& step) const {
  if (fixed_.contains(step)) return false;
  if (round.asked.contains(step)) return true;
  if (round.look || !round.listing.folders.contains(step)) return false;
  const Recipe* recipe = recipe_of(step);
  if (recipe == nullptr) return true;
  return !recipe->overridden &&
         (!is_served(step) || take_snapshot(round.listing, step) != recipe->files);
}

void Deployment::rebuild(const Round& round, const std::string& ensemble) {
  const Record& record = records_.at(ensemble);
  for (const std::string& step : record.recipe->steps) {
    if (!is_served(step)) return withdraw(ensemble, lack_of(step));
  }
  try {
    life_cycles_.record(ensemble, Event::kBeginLoad);
    Models versions;
    std::ranges::transform(
        record.recipe->descriptions, std::back_inserter(versions),
        [&](const Model& earlier) { return reload_ensemble(earlier, context_); });
    serve(round, ensemble, versions, record.failure ? record.failure->reason : "");
  } catch (...) {
    withdraw(ensemble, current_error().what());
  }
}

void Deployment::update_users_of(Round& round, const std::string& name) {
  // They may no longer fit, and must keep no cached answer of the model that was replaced.
  for (const std::string& ensemble : ensembles_above(step_graph(), name)) rebuild(round, ensemble);
  retry_users_of(round, name);
}

void Deployment::retry_users_of(Round& round, const std::string& step) {
  std::vector<std::string> models = ensembles_above(step_graph(), step);
  models.push_back(step);
  for (auto& [name, record] : records_) {
    if (!record.wanted || !record.failure) continue;
    const std::vector<std::string>& steps = record.failure->steps;
    if (std::ranges::find_first_of(steps, models) == steps.end() ||
        !std::ranges::all_of(steps, [&](const std::string& other) { return is_served(other); })) {
      continue;
    }
    if (round.look) {
      record.tried.digest.clear();
    } else if (!record.recipe) {
      round.retries.insert(name);
    }
  }
}

void Deployment::run_retries(Round& round) {
  while (!round.retries.empty()) {
    load_in(round, round.retries.extract(round.retries.begin()).value());
  }
}

void Deployment::serve(const Round& round, const std::string& name, const Models& versions,
                       const std::string& reason) {
  repository_.publish(name, versions);
  const Models served = repository_.versions(name);
  life_cycles_.record(name, Event::kSucceed, reason, served);
  if (round.cause == Round::Cause::kStart) {
    log::debug("{}: {}", name, served.back()->summary);
  } else {
    log::info("{}: {}", name, served.back()->summary);
  }
}

void Deployment::withdraw(const std::string& ensemble, const std::string& reason) {
  if (is_served(ensemble)) log::error("'{}' is no longer served: {}", ensemble, reason);
  life_cycles_.record(ensemble, Event::kLoseStep, reason);
  repository_.publish(ensemble, {});
}

void Deployment::remove(const std::set<std::string>& names) {
  const auto remove_one = [&](const std::string& name) {
    if (records_.erase(name) == 0) return;
    life_cycles_.record(name, Event::kUnload, "unloaded");
    repository_.publish(name, {});
    log::info("{}: unloaded", name);
  };
  for (const std::string& name : names) {
    // Outermost first, so that none is ever ready without its steps.
    const std::vector<std::string> ensembles = ensembles_above(step_graph(), name);
    for (const std::string& ensemble : std::views::reverse(ensembles)) {
      if (names.contains(ensemble)) {
        remove_one(ensemble);
      } else {
        withdraw(ensemble, lack_of(name));
      }
    }
    remove_one(name);
  }
}

std::set<std::string> Deployment::without_fixed(std::set<std::string> names) const {
  for (const std::string& name : fixed_) names.erase(name);
  return names;
}

bool Deployment::is_served(const std::string& name) const {
  return !repository_.versions(name).empty();
}

bool Deployment::is_loading(const std::string& name) const {
  return std::ranges::count(loading_, name) > 0;
}

std::string Deployment::already_loading(const std::string& name) const {
  return fmt::format("a model cannot be loaded or unloaded from within its own load: {} -> {}",
                     fmt::join(std::ranges::find(loading_, name), loading_.end(), " -> "), name);
}

const Deployment::Recipe* Deployment::recipe_of(const std::string& name) const {
  const auto found = records_.find(name);
  return found != records_.end() && found->second.recipe ? &*found->second.recipe : nullptr;
}

StepGraph Deployment::step_graph() const {
  StepGraph graph;
  for (const auto& [name, record] : records_) {
    if (record.recipe && !record.recipe->steps.empty()) graph.emplace(name, record.recipe->steps);
  }
  return graph;
}

}  // namespace ingot::server
