// Which instances wait for which models, so that a call that could never be answered fails instead.
// One graph serves the process. Everything here is thread-safe.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/request.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// One instance of a hosted model.
class Seat;
using Seats = std::vector<std::shared_ptr<Seat>>;

/// The instances of one version. `model` names it in errors.
Seats make_seats(std::string model, std::size_t count);

/// Says that the seat is taken by `batch` for as long as it exists: around Backend::execute.
class Occupation {
 public:
  Occupation(Seat& seat, std::span<const Job> batch);
  Occupation(const Occupation&) = delete;
  Occupation& operator=(const Occupation&) = delete;
  ~Occupation();

 private:
  Seat& seat_;
};

/// For Request::wait: neither the seat's present batch nor any of `requests`, which are other
/// Request::wait, can end before that request has. It lapses for each of them that does end. `seat`
/// may be null or free, and the result is null if nothing waits.
std::shared_ptr<Wait> make_wait(const std::shared_ptr<Seat>& seat,
                                std::span<const std::shared_ptr<Wait>> requests = {});

/// For the Request::wait of work that takes no seat, as an ensemble's, and that each of `waiters`
/// needs. `name` stands for it in a cycle.
std::shared_ptr<Wait> make_named_wait(std::string name,
                                      std::span<const std::shared_ptr<Wait>> waiters);

/// `waiter` needs `named`, unless that completes a cycle: then the result spells it out.
std::optional<std::string> wait_unless_cycle(Wait& waiter, Wait& named);

/// Stands for a thread besides a seat's, such as an event loop's. Put it among the `requests` of
/// make_wait() for each call that blocks that thread.
std::shared_ptr<Wait> make_thread_wait();

/// The request, which has started, needs that thread in order to end. If that completes a cycle,
/// the request must fail with the result.
std::optional<Error> wait_for_thread(Wait& request, Wait& thread);

/// Nothing waits for the request any more, although it may still be at work. Harmless to repeat.
void end_wait(Wait& wait);

/// Goes in front of the scheduler that fills `seats`. It fails a request that has a Wait if that
/// completes a cycle in which no instance can ever come free, and the error names the cycle.
std::shared_ptr<Scheduler> with_cycle_check(std::shared_ptr<Scheduler> scheduler, Seats seats);

}  // namespace ingot::server
