#include "server/scheduling/sequence_batcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "server/model.h"
#include "server/scheduling/readiness.h"
#include "server/scheduling/sequence_request.h"

namespace ingot::server {
namespace {

constexpr Clock::time_point kNever = Clock::time_point::max();
/// How often waiting requests are looked over, since a cancellation does not announce itself.
constexpr std::chrono::milliseconds kSweepInterval(100);

struct Step {
  Job job;
  Clock::time_point arrival;
  /// When its timeout or its deadline passes.
  Clock::time_point expiry;
  /// Whether it has run before, and was rescheduled.
  bool resumes = false;

  [[nodiscard]] bool starts() const { return !resumes && job.request().sequence->start; }
  [[nodiscard]] std::optional<Error> reason_to_drop(Clock::time_point now) const {
    if (expiry <= now) return Error(Code::kUnavailable, "Request timeout expired");
    return reason_to_skip(job.request(), now);
  }
};

struct Sequence;
using Line = std::list<Sequence*>;

struct Instance {
  std::shared_ptr<Backend> backend;
  std::int64_t places_taken = 0;
  bool busy = false;
  /// Its sequences that have a step to run, in the order in which they got one.
  Line ready;
};

/// All that is known under one ID. A START among its steps begins it anew.
struct Sequence {
  SequenceId id;
  std::list<Step> waiting;
  /// While there is one, it and the next four belong to whoever runs it, and need no lock.
  std::optional<Job> running;
  bool resumed = false;
  bool rescheduled = false;
  std::vector<Tensor> state;
  /// An error in a response before the final one.
  std::optional<Error> failure;
  /// Whether a request without START may follow those that have come.
  bool open = false;
  /// Where it has its place, if it has one.
  Instance* instance = nullptr;
  /// The backlog, its instance's ready ones, the idle ones, or null.
  Line* line = nullptr;
  Line::iterator position;
  Clock::time_point idle_expiry = kNever;

  void join(Line& target) {
    line = &target;
    position = target.insert(target.end(), this);
  }
  void leave_line() {
    if (line != nullptr) std::exchange(line, nullptr)->erase(position);
  }
};

struct Batch {
  Instance* instance = nullptr;
  std::vector<Sequence*> sequences;
};

Job in_new_sequence(Job job, std::uint64_t id) {
  Request request = job.request();
  request.sequence = SequenceStep{.id = id, .start = true};
  return {std::move(request),
          [asked = std::make_shared<Job>(std::move(job))](const Request&, Response response) {
            asked->respond(std::move(response));
          }};
}

class SequenceBatcher final : public SequenceScheduler,
                              public std::enable_shared_from_this<SequenceBatcher> {
 public:
  SequenceBatcher(std::vector<std::shared_ptr<Backend>> backends, SequencePolicy policy,
                  Executor& executor)
      : policy_(std::move(policy)), executor_(executor) {
    instances_.reserve(backends.size());
    for (auto& backend : backends) instances_.push_back({.backend = std::move(backend)});
  }

  /// Once, as soon as a shared_ptr owns it.
  void make_alarms() {
    sweep_alarm_ = executor_.make_alarm([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->change([&] { self->sweep(); });
    });
    delay_alarm_ = executor_.make_alarm([weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->change([&] { self->delay_end_ = kNever; });
    });
  }

  void enqueue(Job job) override {
    if (policy_.iterative && !job.request().sequence) {
      return enqueue(in_new_sequence(std::move(job), ++last_given_id_));
    }
    std::optional<Error> refusal;
    try {
      check_sequence_request(job.request(), policy_);
      if (const std::string reason = unready_reason(); !reason.empty()) {
        refusal = unready_error(*job.request().model, reason);
      }
    } catch (...) {
      refusal = current_error();
    }
    change([&] {
      if (!refusal) refusal = reason_to_refuse(job.request());
      if (!refusal) return admit(std::move(job));
      if (job.request().sequence) close(job.request().sequence->id);
      refusals_.emplace_back(std::move(job), *refusal);
    });
  }

  [[nodiscard]] std::size_t waiting() const override {
    const std::lock_guard lock(mutex_);
    return waiting_;
  }

  [[nodiscard]] std::string unready_reason() const override {
    return reason_if_none_is_ready(instances_.size(), [&](std::size_t index) {
      return instances_[index].backend->unready_reason();
    });
  }

  [[nodiscard]] bool has_sequences() const override {
    const std::lock_guard lock(mutex_);
    return !sequences_.empty();
  }

  [[nodiscard]] bool holds(const SequenceId& id) const override {
    const std::lock_guard lock(mutex_);
    return is_open(id);
  }

  void abandon(const SequenceId& id) override {
    change([&] { close(id); });
  }

  void drain() override {
    change([&] {
      draining_ = true;
      sweep();
    });
  }

  void reschedule(Job job) override {
    {
      const std::lock_guard lock(mutex_);
      sequences_.at(job.request().sequence->id).rescheduled = true;
    }
    job.respond({});
  }

 private:
  /// Runs `action` under the lock, and then what must follow from it but not under the lock.
  template <typename Action>
  void change(const Action& action) {
    // Letting go of the model may let go of this scheduler.
    const auto self = shared_from_this();
    std::shared_ptr<const Model> unpinned;
    std::unique_lock lock(mutex_);
    now_ = executor_.now();
    action();
    fill_places();
    if (sequences_.empty() || draining_) unpinned = std::move(pinned_);
    const bool needs_turn = !turn_posted_ && has_batch_due();
    if (needs_turn) turn_posted_ = true;
    auto refusals = std::exchange(refusals_, {});
    lock.unlock();

    if (needs_turn) executor_.post([self] { self->take_turn(); });
    for (auto& [job, error] : refusals) job.fail(error);
  }

  void take_turn() {
    Batch batch;
    change([&] {
      turn_posted_ = false;
      batch = take_batch();
    });
    if (batch.instance == nullptr) return;
    execute(batch);
    change([&] { batch.instance->busy = false; });
  }

  void execute(const Batch& batch) {
    std::vector<Job> jobs;
    jobs.reserve(batch.sequences.size());
    for (Sequence* sequence : batch.sequences) {
      try {
        Request request = sequence->running->request();
        if (sequence->resumed) request.sequence->start = request.sequence->end = false;
        jobs.emplace_back(
            with_controls_and_state(std::move(request), policy_, sequence->state),
            [self = shared_from_this(), sequence](const Request& given, Response response) {
              self->receive(*sequence, given, std::move(response));
            });
      } catch (...) {
        finish_step(*sequence, {.error = current_error()});
      }
    }
    if (!jobs.empty()) batch.instance->backend->execute(jobs, executor_.thread_share());
  }

  void receive(Sequence& sequence, const Request& request, Response response) {
    if (std::exchange(sequence.rescheduled, false)) return change([&] { requeue(sequence); });
    try {
      if (!response.error && !request.sequence->end) {
        update_state(request, response, policy_, sequence.state);
      }
    } catch (...) {
      response = {.error = current_error(), .final = response.final};
    }
    const std::size_t wanted = sequence.running->request().outputs.size();
    if (response.outputs.size() > wanted) response.outputs.resize(wanted);
    if (response.final) return finish_step(sequence, std::move(response));
    if (!sequence.failure) sequence.failure = response.error;
    sequence.running->respond(std::move(response));
  }

  void finish_step(Sequence& sequence, Response response) {
    std::optional<Error> failure = std::exchange(sequence.failure, {});
    if (!failure) failure = response.error;
    const bool over = failure || ends(sequence.running->request());
    // Before the answer, so that a client that has seen the error finds the sequence ended.
    if (failure) change([&] { drop_until_start(sequence, sequence.waiting.begin(), *failure); });
    sequence.running->respond(std::move(response));

    change([&] {
      sequence.running.reset();
      // A new sequence under the same ID waits its turn for a place.
      if (over) give_up_place(sequence);
      settle(sequence);
    });
  }

  [[nodiscard]] bool ends(const Request& request) const {
    return request.sequence->end || policy_.iterative;
  }

  // All that follows needs the lock.

  [[nodiscard]] bool is_open(const SequenceId& id) const {
    const auto found = sequences_.find(id);
    return found != sequences_.end() && found->second.open;
  }

  // The messages begin with Triton's words, which clients match.
  [[nodiscard]] std::optional<Error> reason_to_refuse(const Request& request) const {
    if (!request.sequence->start && !is_open(request.sequence->id)) {
      if (policy_.iterative) {
        return Error(Code::kInvalidArgument,
                     fmt::format("{} must specify the START flag, or no sequence: with "
                                 "iterative_sequence, each request is a sequence of its own",
                                 describe_sequence_request(request)));
      }
      return Error(Code::kInvalidArgument,
                   fmt::format("{} must specify the START flag on the first request of the "
                               "sequence. A sequence ends with its END flag, with any request that "
                               "fails, or after {} microseconds without a request",
                               describe_sequence_request(request), policy_.max_idle.count()));
    }
    if (std::cmp_greater_equal(waiting_, policy_.max_queue_size) && !runs_next(request)) {
      return Error(Code::kUnavailable,
                   fmt::format("Exceeds maximum queue size: {} requests are waiting, so the {} is "
                               "refused and its sequence has ended. Start it again later, or raise "
                               "--max-queue-size",
                               waiting_, describe_sequence_request(request)));
    }
    return {};
  }

  /// Whether the request would be the next of a sequence that has a place. It is let in beyond the
  /// limit, or a full backlog would end the very sequences that it waits for.
  [[nodiscard]] bool runs_next(const Request& request) const {
    const auto found = sequences_.find(request.sequence->id);
    return found != sequences_.end() && found->second.waiting.empty();
  }

  void admit(Job job) {
    const Request& request = job.request();
    const auto [entry, is_new] = sequences_.try_emplace(request.sequence->id);
    Sequence& sequence = entry->second;
    if (is_new) sequence.id = entry->first;
    if (!pinned_) pinned_ = request.model;
    sequence.open = !ends(request);
    const Clock::time_point expiry =
        std::min(request.deadline, deadline_after(now_, request.timeout));
    sequence.waiting.push_back({.job = std::move(job), .arrival = now_, .expiry = expiry});
    ++waiting_;
    sweep_by(std::min(expiry, now_ + kSweepInterval));
    settle(sequence);
  }

  /// Makes the running step the sequence's next again. It keeps its place, and its timeout is past.
  void requeue(Sequence& sequence) {
    const Clock::time_point expiry = sequence.running->request().deadline;
    sequence.waiting.push_front(
        {.job = std::move(*sequence.running), .arrival = now_, .expiry = expiry, .resumes = true});
    sequence.running.reset();
    ++waiting_;
    sweep_by(std::min(expiry, now_ + kSweepInterval));
    settle(sequence);
  }

  /// Ends a sequence after the steps that it has.
  void close(const SequenceId& id) {
    const auto found = sequences_.find(id);
    if (found == sequences_.end()) return;
    found->second.open = false;
    settle(found->second);
  }

  /// Puts a sequence where it now belongs: in a line, idle, or out of existence.
  void settle(Sequence& sequence) {
    if (sequence.running) return;
    if (!sequence.waiting.empty()) {
      if (sequence.line == &idle_) sequence.leave_line();
      if (sequence.line == nullptr) {
        sequence.join(sequence.instance != nullptr ? sequence.instance->ready : backlog_);
      }
      return;
    }
    if (sequence.open && sequence.line != &idle_) {
      sequence.leave_line();
      sequence.join(idle_);
      sequence.idle_expiry = deadline_after(now_, policy_.max_idle);
    }
    if (sequence.open && sequence.idle_expiry > now_) return sweep_by(sequence.idle_expiry);
    sequence.leave_line();
    give_up_place(sequence);
    sequences_.erase(sequences_.find(sequence.id));
  }

  static void give_up_place(Sequence& sequence) {
    if (sequence.instance != nullptr) --std::exchange(sequence.instance, nullptr)->places_taken;
    sequence.state.clear();
    sequence.failure.reset();
  }

  void fill_places() {
    const auto unfitness = [](const Instance& instance) {
      return std::pair(!instance.backend->unready_reason().empty(), instance.places_taken);
    };
    while (!backlog_.empty()) {
      Instance& instance = *std::ranges::min_element(instances_, {}, unfitness);
      if (instance.places_taken >= policy_.sequences_per_instance) {
        if (!draining_ || idle_.empty()) return;
        // Not before its place is needed, since an ensemble may still have requests for it.
        close(idle_.front()->id);
        continue;
      }
      Sequence& sequence = *backlog_.front();
      sequence.leave_line();
      sequence.instance = &instance;
      ++instance.places_taken;
      sequence.join(instance.ready);
    }
  }

  std::list<Step>::iterator drop(Sequence& sequence, std::list<Step>::iterator step,
                                 const Error& error) {
    refusals_.emplace_back(std::move(step->job), error);
    --waiting_;
    return sequence.waiting.erase(step);
  }

  /// Fails the steps from `step` on that would run on the state of one that failed with `cause`.
  std::list<Step>::iterator drop_until_start(Sequence& sequence, std::list<Step>::iterator step,
                                             const Error& cause) {
    while (step != sequence.waiting.end() && !step->starts()) {
      const std::string message =
          fmt::format("{} did not run, since an earlier one failed and so ended the sequence: {}",
                      describe_sequence_request(step->job.request()), cause.what());
      step = drop(sequence, step, Error(Code::kCancelled, message));
    }
    if (step == sequence.waiting.end()) sequence.open = false;
    return step;
  }

  void sweep_by(Clock::time_point time) {
    if (time < next_sweep_) sweep_alarm_->set(next_sweep_ = time);
  }

  /// Drops the steps that should no longer run, and the sequences that have been idle too long.
  void sweep() {
    next_sweep_ = kNever;
    const std::string unready = unready_reason();
    for (auto entry = sequences_.begin(); entry != sequences_.end();) {
      Sequence& sequence = (entry++)->second;
      for (auto step = sequence.waiting.begin(); step != sequence.waiting.end();) {
        std::optional<Error> reason = step->reason_to_drop(now_);
        if (!reason && !unready.empty()) {
          reason = unready_error(*step->job.request().model, unready);
        }
        if (reason) {
          step = drop_until_start(sequence, drop(sequence, step, *reason), *reason);
        } else {
          sweep_by(std::min((step++)->expiry, now_ + kSweepInterval));
        }
      }
      settle(sequence);
    }
  }

  /// When the instance should run its next batch.
  [[nodiscard]] Clock::time_point due_time(const Instance& instance) const {
    if (instance.busy || instance.ready.empty()) return kNever;
    const std::int64_t ready = std::ssize(instance.ready);
    const bool enough = ready >= std::min(policy_.max_batch_size, policy_.sequences_per_instance) ||
                        preferred_size_within(ready) > 0;
    if (enough || draining_ || policy_.max_delay.count() == 0) return now_;
    return deadline_after(instance.ready.front()->waiting.front().arrival, policy_.max_delay);
  }

  /// If none is due, sees to it that this is asked again when one is.
  bool has_batch_due() {
    Clock::time_point first = kNever;
    for (const Instance& instance : instances_) first = std::min(first, due_time(instance));
    if (first <= now_) return true;
    if (first < delay_end_) delay_alarm_->set(delay_end_ = first);
    return false;
  }

  [[nodiscard]] std::int64_t preferred_size_within(std::int64_t rows) const {
    return largest_preferred_size(policy_.preferred_sizes, policy_.max_batch_size, rows);
  }

  Batch take_batch() {
    // Instances take turns.
    for (std::size_t tried = 0; tried < instances_.size(); ++tried) {
      Instance& instance = instances_[next_instance_++ % instances_.size()];
      if (due_time(instance) > now_) continue;
      std::vector<Sequence*> chosen = choose(instance);
      if (chosen.empty()) continue;
      for (Sequence* sequence : chosen) {
        sequence->leave_line();
        sequence->resumed = sequence->waiting.front().resumes;
        sequence->running.emplace(std::move(sequence->waiting.front().job));
        sequence->waiting.pop_front();
        --waiting_;
      }
      instance.busy = true;
      return {.instance = &instance, .sequences = std::move(chosen)};
    }
    return {};
  }

  /// The sequence that has been ready longest, and those that can share its batch.
  std::vector<Sequence*> choose(Instance& instance) {
    std::vector<Sequence*> chosen;
    for (auto next = instance.ready.begin(); next != instance.ready.end();) {
      Sequence& sequence = **next++;
      if (!prepare_next_step(sequence)) continue;
      if (chosen.empty() || can_share_batch(*chosen[0], sequence)) chosen.push_back(&sequence);
      if (std::ssize(chosen) >= policy_.max_batch_size) return chosen;
    }
    if (const std::int64_t size = preferred_size_within(std::ssize(chosen))) chosen.resize(size);
    return chosen;
  }

  /// False if the sequence turns out to have none, and so may be gone.
  bool prepare_next_step(Sequence& sequence) {
    while (!sequence.waiting.empty()) {
      const auto step = sequence.waiting.begin();
      if (const std::optional<Error> reason = step->reason_to_drop(now_)) {
        drop_until_start(sequence, drop(sequence, step, *reason), *reason);
        continue;
      }
      if (step->starts()) {
        sequence.state.resize(policy_.states.size());
        std::ranges::transform(policy_.states, sequence.state.begin(), &SequenceState::initial);
      }
      return true;
    }
    settle(sequence);
    return false;
  }

  static bool can_share_batch(const Sequence& a, const Sequence& b) {
    return have_like_rows(a.waiting.front().job.request(), b.waiting.front().job.request()) &&
           std::ranges::equal(a.state, b.state, {}, &Tensor::shape, &Tensor::shape);
  }

  const SequencePolicy policy_;
  Executor& executor_;
  std::unique_ptr<Alarm> sweep_alarm_;
  std::unique_ptr<Alarm> delay_alarm_;
  /// If a client uses the same number, its sequence only waits for the other to end.
  std::atomic<std::uint64_t> last_given_id_ = 0;

  mutable std::mutex mutex_;
  std::vector<Instance> instances_;
  std::size_t next_instance_ = 0;
  std::unordered_map<SequenceId, Sequence> sequences_;
  /// The sequences without a place, oldest first.
  Line backlog_;
  /// The open sequences without a request, longest idle first.
  Line idle_;
  /// The model that owns this scheduler, while there are sequences and the server is not stopping.
  std::shared_ptr<const Model> pinned_;
  std::size_t waiting_ = 0;
  bool turn_posted_ = false;
  bool draining_ = false;
  Clock::time_point next_sweep_ = kNever;
  Clock::time_point delay_end_ = kNever;
  /// Of the change in progress.
  Clock::time_point now_;
  std::vector<std::pair<Job, Error>> refusals_;
};

}  // namespace

std::shared_ptr<SequenceScheduler> make_sequence_batcher(
    std::vector<std::shared_ptr<Backend>> instances, SequencePolicy policy, Executor& executor) {
  auto batcher =
      std::make_shared<SequenceBatcher>(std::move(instances), std::move(policy), executor);
  batcher->make_alarms();
  return batcher;
}

}  // namespace ingot::server
