#include "server/scheduling/wait_graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "server/model.h"
#include "server/scheduling/scheduler_front.h"

namespace ingot::server {
namespace {

/// Guards the links of every Wait, and Seat::batch. No Wait is destroyed while it is held.
constinit std::mutex graph_mutex;

}  // namespace

/// A batch, a call or a request. It owns none of the others, and leaves the graph when it ends.
///
/// Every Wait in the graph can end: new ones need nothing at first, but for a queued request, which
/// is refused unless it can. So that, and a new link between two, are when to look for a cycle.
class Wait {
 public:
  explicit Wait(std::string name = {}) : model(std::move(name)) {}
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait() { end_wait(*this); }

  /// Needs the lock.
  void hold_up(Wait& waiter) {
    if (!waiter.ended && waiter.needs.insert(this).second) waiters.push_back(&waiter);
  }

  /// Empty unless it is a request.
  const std::string model;
  /// For a request that has yet to start: it needs any one of these to come free.
  const Seats* queued_for = nullptr;
  /// All of these must end before it can.
  std::unordered_set<Wait*> needs;
  /// Those whose `needs` it is in.
  std::vector<Wait*> waiters;
  bool ended = false;
};

class Seat {
 public:
  enum class State : std::uint8_t { kFree, kTaken, kInGraph };

  explicit Seat(std::string name) : model(std::move(name)) {}

  /// The present batch, or null. Only now does it join the graph, so a batch that has nothing to do
  /// with calls takes no lock. Needs the lock.
  Wait* enter_graph() {
    if (State seen = State::kTaken; state.compare_exchange_strong(seen, State::kInGraph)) {
      batch = std::make_unique<Wait>();
    } else if (seen == State::kFree) {
      return nullptr;
    }
    return batch.get();
  }

  const std::string model;
  std::atomic<State> state = State::kFree;
  std::unique_ptr<Wait> batch;
};

namespace {

/// Finds out whether a request that has just been queued can ever end. Needs the lock.
class CycleSearch {
 public:
  explicit CycleSearch(const Wait& request) : request_(request) {}

  /// The models from the request's own round to that again, if it cannot end.
  std::optional<std::vector<std::string_view>> find() {
    // A pass takes what it has met before to be stuck, and a later proof may show that it is not.
    for (std::size_t proofs = 0;; proofs = can_end_.size()) {
      met_.clear();
      if (can_end(request_)) return {};
      if (can_end_.size() == proofs) return shortest_cycle();
    }
  }

 private:
  bool can_end(const Wait& wait) {
    if ((wait.queued_for == nullptr && wait.needs.empty()) || can_end_.contains(&wait)) return true;
    if (!met_.insert(&wait).second || !can_go_on(wait)) return false;
    can_end_.insert(&wait);
    return true;
  }

  bool can_go_on(const Wait& wait) {
    if (wait.queued_for == nullptr) {
      return std::ranges::all_of(wait.needs, [this](const Wait* need) { return can_end(*need); });
    }
    return std::ranges::any_of(*wait.queued_for, [this](const std::shared_ptr<Seat>& seat) {
      return seat->state == Seat::State::kFree || !seat->batch || can_end(*seat->batch);
    });
  }

  /// Among those that the last pass met, which are all stuck.
  [[nodiscard]] std::vector<std::string_view> shortest_cycle() const {
    std::unordered_map<const Wait*, const Wait*> reached_from;
    for (std::deque<const Wait*> line = {&request_}; !line.empty(); line.pop_front()) {
      const Wait* wait = line.front();
      const auto reach = [&](const Wait* next) {
        if (met_.contains(next) && reached_from.emplace(next, wait).second) line.push_back(next);
      };
      std::ranges::for_each(wait->needs, reach);
      if (wait->queued_for == nullptr) continue;
      for (const std::shared_ptr<Seat>& seat : *wait->queued_for) reach(seat->batch.get());
    }
    std::vector<std::string_view> models = {request_.model};
    const Wait* wait = &request_;
    do {
      wait = reached_from.at(wait);
      if (!wait->model.empty()) models.push_back(wait->model);
    } while (wait != &request_);
    std::ranges::reverse(models);
    return models;
  }

  const Wait& request_;
  std::unordered_set<const Wait*> can_end_;
  std::unordered_set<const Wait*> met_;
};

/// The cycle that the link would complete, from `start`, which is one of the two.
std::optional<std::string> link_unless_cycle(Wait& waiter, Wait& need, const Wait& start) {
  const std::lock_guard lock(graph_mutex);
  need.hold_up(waiter);
  const auto cycle = CycleSearch(start).find();
  if (!cycle) return {};
  waiter.needs.erase(&need);
  std::erase(need.waiters, &waiter);
  return fmt::format("{}", fmt::join(*cycle, " -> "));
}

class CycleCheck final : public SchedulerFront {
 public:
  CycleCheck(std::shared_ptr<Scheduler> scheduler, Seats seats)
      : SchedulerFront(std::move(scheduler)), seats_(std::move(seats)) {}

  void enqueue(Job job) override {
    if (!job.request().wait) return behind().enqueue(std::move(job));

    Request request = job.request();
    const std::shared_ptr<Wait> call =
        std::exchange(request.wait, std::make_shared<Wait>(seats_.front()->model));
    if (const std::optional<Error> refusal = join_graph(*request.wait, *call)) {
      if (request.sequence) abandon(request.sequence->id);
      return job.fail(*refusal);
    }
    auto sink = [wait = request.wait, outer = std::make_shared<Job>(std::move(job))](
                    const Request&, Response response) {
      if (response.final) end_wait(*wait);
      outer->respond(std::move(response));
    };
    behind().enqueue(Job(std::move(request), std::move(sink)));
  }

 private:
  std::optional<Error> join_graph(Wait& request, Wait& call) const {
    const std::lock_guard lock(graph_mutex);
    request.queued_for = &seats_;
    request.hold_up(call);
    const auto cycle = CycleSearch(request).find();
    if (!cycle) return {};
    request.queued_for = nullptr;
    return Error(
        Code::kUnavailable,
        fmt::format("the call to model '{0}' would wait for ever, since it closes the cycle "
                    "{1}, and no instance of '{0}' (it has {2}) can come free. Give the "
                    "model more instances, or break the cycle",
                    request.model, fmt::join(*cycle, " -> "), seats_.size()));
  }

  const Seats seats_;
};

}  // namespace

Seats make_seats(std::string model, std::size_t count) {
  Seats seats(count);
  std::ranges::generate(seats, [&] { return std::make_shared<Seat>(model); });
  return seats;
}

Occupation::Occupation(Seat& seat, std::span<const Job> batch) : seat_(seat) {
  seat_.state = Seat::State::kTaken;
  for (const Job& job : batch) {
    const std::shared_ptr<Wait>& request = job.request().wait;
    if (!request) continue;
    const std::lock_guard lock(graph_mutex);
    request->queued_for = nullptr;
    if (Wait* running = seat_.enter_graph()) running->hold_up(*request);
  }
}

Occupation::~Occupation() {
  if (seat_.state.exchange(Seat::State::kFree) != Seat::State::kInGraph) return;
  std::unique_ptr<Wait> ended;
  const std::lock_guard lock(graph_mutex);
  ended = std::move(seat_.batch);
}

std::shared_ptr<Wait> make_wait(const std::shared_ptr<Seat>& seat,
                                std::span<const std::shared_ptr<Wait>> requests) {
  if (!seat && requests.empty()) return nullptr;
  auto call = std::make_shared<Wait>();
  const std::lock_guard lock(graph_mutex);
  if (Wait* batch = seat ? seat->enter_graph() : nullptr) call->hold_up(*batch);
  for (const std::shared_ptr<Wait>& request : requests) call->hold_up(*request);
  return call->waiters.empty() ? nullptr : call;
}

std::shared_ptr<Wait> make_named_wait(std::string name,
                                      std::span<const std::shared_ptr<Wait>> waiters) {
  auto work = std::make_shared<Wait>(std::move(name));
  const std::lock_guard lock(graph_mutex);
  for (const std::shared_ptr<Wait>& waiter : waiters) work->hold_up(*waiter);
  return work;
}

std::optional<std::string> wait_unless_cycle(Wait& waiter, Wait& named) {
  return link_unless_cycle(waiter, named, named);
}

std::shared_ptr<Wait> make_thread_wait() { return std::make_shared<Wait>(); }

std::optional<Error> wait_for_thread(Wait& request, Wait& thread) {
  const std::optional<std::string> cycle = link_unless_cycle(request, thread, request);
  if (!cycle) return {};
  return Error(Code::kUnavailable,
               fmt::format("the call to model '{0}' would wait for ever, since it closes the cycle "
                           "{1}, and a call that waits blocks the event loop of '{0}'. Use "
                           "infer_async there, or break the cycle",
                           request.model, *cycle));
}

void end_wait(Wait& wait) {
  const std::lock_guard lock(graph_mutex);
  wait.ended = true;
  wait.queued_for = nullptr;
  for (Wait* waiter : wait.waiters) waiter->needs.erase(&wait);
  for (Wait* need : wait.needs) std::erase(need->waiters, &wait);
  wait.waiters.clear();
  wait.needs.clear();
}

std::shared_ptr<Scheduler> with_cycle_check(std::shared_ptr<Scheduler> scheduler, Seats seats) {
  return std::make_shared<CycleCheck>(std::move(scheduler), std::move(seats));
}

}  // namespace ingot::server
