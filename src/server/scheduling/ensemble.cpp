#include "server/scheduling/ensemble.h"

#include <fmt/format.h>

#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "server/scheduling/ensemble_run.h"

namespace ingot::server {
namespace {

/// Enough for a step's model to fill a batch on each core of a large machine.
constexpr std::int64_t kDefaultInflightRequests = 1024;

/// Admits requests. Those of one sequence run one after another, since a step that keeps no state
/// could reorder them on their way to one that does.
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

  [[nodiscard]] bool has_sequences() const override {
    const std::lock_guard lock(mutex_);
    return !lines_.empty();
  }

  /// Between its requests, it is the steps' models that hold a sequence.
  [[nodiscard]] bool holds(const SequenceId& id) const override {
    const std::lock_guard lock(mutex_);
    return lines_.contains(id);
  }

  void abandon(const SequenceId& id) override {
    {
      const std::lock_guard lock(mutex_);
      if (const auto line = lines_.find(id); line != lines_.end()) {
        line->second.back().then_abandon = true;
        return;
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

 private:
  struct Turn {
    std::shared_ptr<EnsembleRun> run;
    /// Whether the request after it was lost.
    bool then_abandon = false;
  };

  void line_up(const SequenceId& id, const std::shared_ptr<EnsembleRun>& run) {
    {
      const std::lock_guard lock(mutex_);
      std::list<Turn>& line = lines_[id];
      line.push_back({.run = run});
      if (line.size() > 1) return;
    }
    begin(id, *run);
  }

  void begin(const SequenceId& id, EnsembleRun& run) {
    run.begin([self = shared_from_this(), id](bool failed) { self->pass_turn(id, failed); });
  }

  void pass_turn(const SequenceId& id, bool failed) {
    std::unique_lock lock(mutex_);
    std::list<Turn>& line = lines_.at(id);
    // The turn stays in the line meanwhile, so that no later request overtakes this.
    while (std::exchange(line.front().then_abandon, false) || failed) {
      failed = false;
      lock.unlock();
      abandon_at_steps(id);
      lock.lock();
    }
    line.pop_front();
    const std::shared_ptr<EnsembleRun> next = line.empty() ? nullptr : line.front().run;
    if (!next) lines_.erase(id);
    lock.unlock();
    if (next) begin(id, *next);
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
  /// The unfinished requests of each sequence. The first is running.
  std::unordered_map<SequenceId, std::list<Turn>> lines_;
};

}  // namespace

std::shared_ptr<Scheduler> make_ensemble(const Model& ensemble, const EnsemblePolicy& policy,
                                         const Repository& repository, Executor& executor) {
  return std::make_shared<Ensemble>(plan_ensemble(ensemble, policy.steps, repository), policy,
                                    repository, executor);
}

}  // namespace ingot::server
