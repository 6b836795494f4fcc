#include "server/observability/statistics.h"

namespace ingot::server {
namespace {

/// 0 for a stage that never began.
std::uint64_t ns_of(Clock::duration time) {
  return std::max(std::chrono::nanoseconds(time).count(), std::int64_t{0});
}

void add(Tally& tally, Clock::duration time) {
  ++tally.count;
  tally.ns += ns_of(time);
}

void add(ComputeTallies& tallies, const ExecutionTimes& times) {
  add(tallies.input, times.inputs_ready - times.start);
  add(tallies.infer, times.computed - times.inputs_ready);
  add(tallies.output, times.end - times.computed);
}

Failure failure_of(Code code, const ExecutionTimes& times) {
  if (code == Code::kCancelled) return Failure::kCancelled;
  if (times.start != Clock::time_point{}) return Failure::kBackend;
  return code == Code::kUnavailable ? Failure::kRejected : Failure::kOther;
}

}  // namespace

void Statistics::count_execution(std::int64_t rows, const ExecutionTimes& times) {
  const std::uint64_t now =
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
  const std::scoped_lock lock(mutex_);
  figures_.last_inference = std::max(figures_.last_inference, now);
  ++figures_.execution_count;
  add(figures_.by_batch_size[rows], times);
}

void Statistics::count_request(const Outcome& outcome) {
  const Clock::duration latency = outcome.answered - outcome.arrived;
  const std::scoped_lock lock(mutex_);
  if (outcome.error) {
    add(figures_.fail, latency);
    ++figures_.failures[static_cast<std::size_t>(failure_of(*outcome.error, outcome.times))];
    return;
  }
  add(figures_.success, latency);
  figures_.latency.add(ns_of(latency));
  if (outcome.cache && outcome.cache->hit) {
    add(figures_.queue, {});
    add(figures_.cache_hit, outcome.cache->time);
    return;
  }
  if (outcome.cache) add(figures_.cache_miss, outcome.cache->time);
  figures_.inference_count += outcome.rows;
  add(figures_.queue, outcome.times.start - outcome.arrived);
  add(figures_.compute, outcome.times);
}

void Statistics::count_first_response(Clock::duration wait) {
  const std::scoped_lock lock(mutex_);
  figures_.first_response.add(ns_of(wait));
}

ModelFigures Statistics::figures() const {
  const std::scoped_lock lock(mutex_);
  return figures_;
}

}  // namespace ingot::server
