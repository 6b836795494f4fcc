#include "server/scheduling/dynamic_batcher.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "server/scheduling/batch_queue.h"
#include "server/scheduling/readiness.h"
#include "server/scheduling/response_order.h"
#include "server/scheduling/turn.h"

namespace ingot::server {
namespace {

/// The longest that requests go on gathering company for a backend that cannot answer any more.
constexpr std::chrono::milliseconds kReadinessInterval(100);

/// Gives a BatchQueue its threads: a turn on a worker while a batch is ready, and an alarm while
/// anything is due later.
class DynamicBatcher final : public Scheduler, public std::enable_shared_from_this<DynamicBatcher> {
 public:
  DynamicBatcher(std::shared_ptr<Backend> backend, BatchPolicy policy, Executor& executor)
      : backend_(std::move(backend)),
        executor_(executor),
        turns_(policy),
        queue_(std::move(policy), executor) {}

  void enqueue(Job job) override {
    if (const std::string reason = unready_reason(); !reason.empty()) {
      return job.fail(unready_error(*job.request().model, reason));
    }
    change_queue([&](Refusals& refusals) { queue_.push(std::move(job), refusals); });
  }

  [[nodiscard]] std::size_t waiting() const override {
    const std::lock_guard lock(mutex_);
    return queue_.waiting();
  }

  [[nodiscard]] std::string unready_reason() const override { return backend_->unready_reason(); }

  void drain() override {
    change_queue([&](Refusals&) { queue_.stop_gathering(); });
  }

 private:
  void take_turn() {
    std::vector<std::vector<Job>> batches;
    const bool cores_are_busy = executor_.thread_share() == 1;
    // This posts the next turn before the batch runs, so that another worker takes the rest and the
    // cores are shared.
    change_queue([&](Refusals& refusals) {
      turn_posted_ = false;
      batches = turns_.take(queue_, *backend_, cores_are_busy, refusals);
    });
    if (batches.size() == 1) backend_->execute(batches[0], executor_.thread_share());
    if (batches.size() > 1) backend_->execute_together(batches);
  }

  void ring() {
    const std::string unready = unready_reason();
    change_queue([&](Refusals& refusals) {
      alarm_time_ = Clock::time_point::max();
      queue_.catch_up(refusals);
      if (unready.empty()) return;
      for (Job& job : queue_.take_all()) {
        Error error = unready_error(*job.request().model, unready);
        refusals.emplace_back(std::move(job), std::move(error));
      }
    });
  }

  /// Calls `change` with the lock held, and then does what the queue's new state asks for.
  template <typename Change>
  void change_queue(const Change& change) {
    Refusals refusals;
    std::shared_ptr<DynamicBatcher> needs_turn;
    {
      const std::lock_guard lock(mutex_);
      change(refusals);
      if (queue_.has_ready() && !std::exchange(turn_posted_, true)) needs_turn = shared_from_this();
      ring_by(queue_.next_due());
    }
    // The requests may be all that keeps this object alive, and any thread may now answer them.
    if (needs_turn) {
      Executor& executor = executor_;
      executor.post([self = std::move(needs_turn)] { self->take_turn(); });
    }
    for (auto& [job, error] : refusals) job.fail(error);
  }

  /// Never puts the alarm off. Most requests run before they are due, and one needless ring costs
  /// less than a new setting for each of them.
  void ring_by(Clock::time_point time) {
    if (time >= alarm_time_) return;
    if (!alarm_) {
      alarm_ = executor_.make_alarm([weak = weak_from_this()] {
        if (const std::shared_ptr<DynamicBatcher> self = weak.lock()) self->ring();
      });
    }
    alarm_time_ = std::min(time, executor_.now() + kReadinessInterval);
    alarm_->set(alarm_time_);
  }

  const std::shared_ptr<Backend> backend_;
  Executor& executor_;
  const TurnPolicy turns_;

  mutable std::mutex mutex_;
  BatchQueue queue_;
  /// There is at most one, at the back of the executor's line, so models take turns.
  bool turn_posted_ = false;
  std::unique_ptr<Alarm> alarm_;
  Clock::time_point alarm_time_ = Clock::time_point::max();
};

}  // namespace

std::shared_ptr<Scheduler> make_dynamic_batcher(std::shared_ptr<Backend> backend,
                                                BatchPolicy policy, Executor& executor) {
  const bool ordered = policy.preserve_ordering;
  std::shared_ptr<Scheduler> batcher =
      std::make_shared<DynamicBatcher>(std::move(backend), std::move(policy), executor);
  return ordered ? with_ordered_responses(std::move(batcher)) : batcher;
}

}  // namespace ingot::server
