#include "server/scheduling/ensemble.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iterator>
#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "server/scheduling/ensemble_run.h"

namespace ingot::server {
namespace {

/// Enough for a step's model to fill a batch on each core of a large machine.
constexpr std::int64_t kDefaultInflightRequests = 1024;
/// How often it looks for sequences that have ended at the steps, which do not announce that.
constexpr std::chrono::milliseconds kSweepInterval(500);

/// Admits requests. Those of one sequence run one after another, since a step that keeps no state
/// could reorder them on their way to one that does. They also run on the same models, for as long
/// as a step holds the sequence.
class Ensemble final : public Scheduler, public std::enable_shared_from_this<Ensemble> {
 public:
  Ensemble(EnsemblePlan plan, const EnsemblePolicy& policy, const Repository& repository,
           Executor& executor)
      : context_{.plan = std::move(plan),
                 .repository = repository,
                 .executor = executor,
                 .max_queue_size = policy.max_queue_size} {
    const std::int64_t places =
        policy.max_inflight_requests > 0 ? policy.max_inflight_requests : kDefaultInflightRequests;
    while (context_.gates.size() < context_.plan.steps.size()) context_.gates.emplace_back(places);
  }

  void enqueue(Job job) override {
    const std::optional<SequenceStep> sequence = job.request().sequence;
    const auto run = std::make_shared<EnsembleRun>(
        std::shared_ptr<EnsembleContext>(shared_from_this(), &context_), std::move(job));
    if (run->overflows()) {
      if (sequence) abandon(sequence->id);
      // It begins with Triton's words, which clients match.
      return run->refuse(Error(
          Code::kUnavailable,
          fmt::format("Exceeds maximum queue size: the ensemble '{}' takes at most {} rows at a "
                      "time. Try again later, or raise --max-queue-size",
                      context_.plan.signature.name, context_.max_queue_size)));
    }
    if (!sequence) return run->begin(nullptr);
    line_up(sequence->id, run);
  }

  [[nodiscard]] std::size_t waiting() const override { return context_.unstarted; }

  [[nodiscard]] std::string unready_reason() const override {
    for (const EnsemblePlan::Step& step : context_.plan.steps) {
      std::string reason;
      try {
        reason = context_.plan.model_of(step, context_.repository, {})->scheduler->unready_reason();
      } catch (const Error& error) {
        reason = error.what();
      }
      if (!reason.empty()) return fmt::format("{} is not ready: {}", step.label, reason);
    }
    return {};
  }

  [[nodiscard]] bool has_sequences() const override {
    const std::lock_guard lock(mutex_);
    return !sequences_.empty();
  }

  [[nodiscard]] bool holds(const SequenceId& id) const override {
    const std::lock_guard lock(mutex_);
    const auto found = sequences_.find(id);
    return found != sequences_.end() && is_live(*found);
  }

  void abandon(const SequenceId& id) override {
    Forgotten forgotten;
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = sequences_.find(id); found != sequences_.end()) {
        if (std::list<Turn>& line = found->second.line; !line.empty()) {
          line.back().then_abandon = true;
          return;
        }
        forget(found, forgotten);
      }
    }
    abandon_at_steps(id);
  }

  [[nodiscard]] std::vector<std::string> callees() const override {
    std::vector<std::string> names;
    names.reserve(context_.plan.steps.size());
    for (const EnsemblePlan::Step& step : context_.plan.steps) names.push_back(step.model_name);
    return names;
  }

  void drain() override {
    std::shared_ptr<const Model> unpinned;
    const std::lock_guard lock(mutex_);
    draining_ = true;
    unpinned = std::move(pinned_);
  }

 private:
  struct Turn {
    std::shared_ptr<EnsembleRun> run;
    /// Whether the request after it was lost.
    bool then_abandon = false;
  };

  struct Sequence {
    /// Its unfinished requests. The first is running.
    std::list<Turn> line;
    /// While none is running: the steps' models on which the last one succeeded.
    Models models;
  };
  using Sequences = std::unordered_map<SequenceId, Sequence>;

  /// Models to let go of once the lock is released. One of them may own this scheduler.
  using Forgotten = Models;

  void line_up(const SequenceId& id, const std::shared_ptr<EnsembleRun>& run) {
    std::unique_lock lock(mutex_);
    if (!pinned_ && !draining_) pinned_ = run->request().model;
    Sequence& sequence = sequences_[id];
    sequence.line.push_back({.run = run});
    if (sequence.line.size() > 1) return;
    Models models = std::exchange(sequence.models, {});
    lock.unlock();
    begin(id, *run, std::move(models));
  }

  /// `models` are those of the request before.
  void begin(const SequenceId& id, EnsembleRun& run, Models models) {
    if (run.request().sequence->start || !any_holds(models, id)) models.clear();
    run.begin([self = shared_from_this(), id](bool failed) { self->pass_turn(id, failed); },
              std::move(models));
  }

  void pass_turn(const SequenceId& id, bool failed) {
    Forgotten forgotten;
    std::unique_lock lock(mutex_);
    Sequence& sequence = sequences_.at(id);
    std::list<Turn>& line = sequence.line;
    bool over = line.front().run->request().sequence->end;
    // The turn stays in the line meanwhile, so that no later request overtakes this.
    while (std::exchange(line.front().then_abandon, false) || failed) {
      failed = false;
      over = true;
      lock.unlock();
      abandon_at_steps(id);
      lock.lock();
    }
    Models models = over ? Models() : line.front().run->models();
    line.pop_front();
    if (!line.empty()) {
      const std::shared_ptr<EnsembleRun> next = line.front().run;
      lock.unlock();
      begin(id, *next, std::move(models));
    } else if (any_holds(models, id)) {
      sequence.models = std::move(models);
      sweep_later();
    } else {
      forget(sequences_.find(id), forgotten);
    }
  }

  void sweep() {
    Forgotten forgotten;
    const std::lock_guard lock(mutex_);
    sweep_is_set_ = false;
    for (auto next = sequences_.begin(); next != sequences_.end();) {
      if (const auto entry = next++; !is_live(*entry)) forget(entry, forgotten);
    }
    if (!sequences_.empty()) sweep_later();
  }

  // These two need the lock.

  void sweep_later() {
    if (std::exchange(sweep_is_set_, true)) return;
    if (!alarm_) {
      alarm_ = context_.executor.make_alarm([weak = weak_from_this()] {
        if (const auto self = weak.lock()) self->sweep();
      });
    }
    alarm_->set(context_.executor.now() + kSweepInterval);
  }

  void forget(Sequences::iterator entry, Forgotten& forgotten) {
    std::ranges::move(entry->second.models, std::back_inserter(forgotten));
    sequences_.erase(entry);
    if (sequences_.empty()) forgotten.push_back(std::move(pinned_));
  }

  static bool is_live(const Sequences::value_type& entry) {
    return !entry.second.line.empty() || any_holds(entry.second.models, entry.first);
  }

  /// An ensemble's lock may be held: a step never calls back while it holds its own.
  static bool any_holds(const Models& models, const SequenceId& id) {
    return std::ranges::any_of(models,
                               [&](const auto& model) { return model->scheduler->holds(id); });
  }

  /// Some steps may have seen a request that others have not, so none may go on.
  void abandon_at_steps(const SequenceId& id) const {
    for (const EnsemblePlan::Step& step : context_.plan.steps) {
      try {
        context_.plan.model_of(step, context_.repository, SequenceStep{.id = id})
            ->scheduler->abandon(id);
      } catch (const Error&) {
        // A model that cannot be reached gets no later request either.
        continue;
      }
    }
  }

  EnsembleContext context_;
  mutable std::mutex mutex_;
  Sequences sequences_;
  /// The model that owns this scheduler, while there are sequences and the server is not stopping.
  std::shared_ptr<const Model> pinned_;
  bool draining_ = false;
  std::unique_ptr<Alarm> alarm_;
  bool sweep_is_set_ = false;
};

}  // namespace

std::shared_ptr<Scheduler> make_ensemble(const Model& ensemble, const EnsemblePolicy& policy,
                                         const Repository& repository, Executor& executor) {
  return std::make_shared<Ensemble>(plan_ensemble(ensemble, policy.steps, repository), policy,
                                    repository, executor);
}

}  // namespace ingot::server
