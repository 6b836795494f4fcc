#include "server/scheduling/batch_queue.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>

#include "server/model.h"

namespace ingot::server {
namespace {

using std::chrono::microseconds;

/// The leading extent that all inputs share. Without one, joining requests could make a wrong one
/// look right. Rows that hold no data count as none, since a shape alone can claim any number.
std::optional<std::int64_t> shared_rows(const Tensors& inputs) {
  std::optional<std::int64_t> rows;
  bool holds_data = false;
  for (const std::optional<Tensor>& input : inputs) {
    if (!input) continue;
    if (input->shape().empty() || (rows && *rows != input->shape()[0])) return {};
    rows = input->shape()[0];
    holds_data |= input->byte_size() > 0;
  }
  return holds_data ? rows : std::nullopt;
}

/// The request's rows, unless it must run alone and whole.
std::optional<std::int64_t> joinable_rows(const BatchPolicy& policy, const Request& request) {
  if (policy.max_batch_size == 0) return {};
  const std::optional<std::int64_t> rows = shared_rows(request.inputs);
  // Streams of responses cannot be put together again.
  if (rows > policy.max_batch_size && request.model->decoupled) return {};
  return rows;
}

std::uint64_t priority_of(const BatchPolicy& policy, const Request& request) {
  const bool valid = request.priority >= 1 && request.priority <= policy.priority_levels;
  return valid ? request.priority : policy.default_priority;
}

const QueuePolicy& queue_policy(const BatchPolicy& policy, std::uint64_t priority) {
  const auto own = policy.queue_by_priority.find(priority);
  return own == policy.queue_by_priority.end() ? policy.default_queue : own->second;
}

microseconds timeout_of(const QueuePolicy& policy, const Request& request) {
  if (!policy.allow_timeout_override || request.timeout.count() <= 0) return policy.default_timeout;
  if (policy.default_timeout.count() == 0) return request.timeout;
  return std::min(request.timeout, policy.default_timeout);
}

}  // namespace

const Request& BatchQueue::Entry::request() const {
  return split() ? split()->request() : std::get<Job>(work).request();
}

SplitRequest* BatchQueue::Entry::split() const {
  const auto* whole = std::get_if<std::shared_ptr<SplitRequest>>(&work);
  return whole ? whole->get() : nullptr;
}

BatchQueue::BatchQueue(BatchPolicy policy, const Executor& clock)
    : policy_(std::move(policy)),
      clock_(clock),
      gathers_(policy_.max_batch_size > 0 && policy_.max_delay.count() > 0) {}

void BatchQueue::push(Job&& job, Refusals& refusals) {
  const std::optional<std::int64_t> joinable = joinable_rows(policy_, job.request());
  const std::int64_t rows = joinable.value_or(1);
  const Rank rank{.priority = priority_of(policy_, job.request()), .arrival = arrivals_++};

  if (exceeded_limit(rank.priority, rows)) {
    make_room(refusals);
    if (const std::optional<Limit> limit = exceeded_limit(rank.priority, rows)) {
      // It begins with Triton's words, which clients match.
      const std::string message = fmt::format(
          "Exceeds maximum queue size: {} rows are waiting, {} more came, and the limit is {}. "
          "Try again later, or raise {}",
          limit->rows_waiting, rows, limit->rows_allowed, limit->setting);
      refusals.emplace_back(std::move(job), Error(Code::kUnavailable, message));
      return;
    }
  }

  const microseconds timeout = timeout_of(queue_policy(policy_, rank.priority), job.request());
  if (gathers_ || timeout.count() > 0) now_ = clock_.now();

  Group& group = group_for(job.request(), joinable.has_value());
  Entry& entry = group.entries.try_emplace(group.entries.end(), rank, std::move(job))->second;
  if (joinable > policy_.max_batch_size) {
    entry.work = std::make_shared<SplitRequest>(std::get<Job>(std::move(entry.work)), rows);
  }
  entry.group = &group;
  entry.rank = rank;
  if (gathers_) entry.delay_end = deadline_after(now_, policy_.max_delay);
  set_expiry(entry, deadline_after(now_, timeout));
  count_rows(entry, rows);
  ++waiting_;

  // One more at the back changes nothing for a group that is ready, or short of any preferred size.
  const bool at_the_back = group.is_linked() && group.entries.rbegin()->first == rank;
  if (!at_the_back || (group.start != kAtOnce && preferred_size(group.rows) > 0)) refile(group);
}

std::vector<Job> BatchQueue::take_batch(Refusals& refusals,
                                        const std::function<bool(const Request&)>& admits) {
  catch_up(refusals);
  std::vector<Job> batch;
  for (bool planned = false; !planned && has_ready();) {
    Group& group = *ready_.begin();
    const std::int64_t room = group.shapes->empty() ? 1 : policy_.max_batch_size;
    // If any request goes, the group may no longer be ready, or the most urgent.
    planned = !drop_unwanted(group, room, refusals);
    if (planned) {
      const std::size_t count = plan(group).count;
      batch.reserve(count);
      while (batch.size() < count) {
        Entry& entry = group.entries.begin()->second;
        if (!admits(entry.request())) break;
        batch.push_back(take(entry, std::min(entry.rows, room)));
      }
    }
    refile(group);
  }
  return batch;
}

void BatchQueue::catch_up(Refusals& refusals) {
  if (rows_ == 0 || (!gathers_ && expiring_.empty())) return;
  now_ = clock_.now();
  while (!expiring_.empty() && expiring_.begin()->expiry <= now_) {
    expire(*expiring_.begin(), refusals);
  }
  while (!gathering_.empty() && gathering_.begin()->start <= now_) refile(*gathering_.begin());
}

std::vector<Job> BatchQueue::take_all() {
  std::vector<Job> jobs;
  for (auto position = groups_.begin(); position != groups_.end();) {
    Group& group = (position++)->second;
    while (!group.entries.empty()) {
      Entry& entry = group.entries.begin()->second;
      jobs.push_back(take(entry, entry.rows));
    }
    refile(group);
  }
  return jobs;
}

void BatchQueue::stop_gathering() {
  gathers_ = false;
  while (!gathering_.empty()) refile(*gathering_.begin());
}

Clock::time_point BatchQueue::next_due() const {
  return std::min(expiring_.empty() ? kNever : expiring_.begin()->expiry,
                  gathering_.empty() ? kNever : gathering_.begin()->start);
}

std::optional<BatchQueue::Limit> BatchQueue::exceeded_limit(std::uint64_t priority,
                                                            std::int64_t rows) const {
  // An empty queue takes anything, or a request above the limit could never run.
  const auto exceeds = [rows](const Limit& limit) {
    return limit.rows_waiting > 0 && rows > limit.rows_allowed - limit.rows_waiting;
  };
  if (const auto level = rows_by_priority_.find(priority); level != rows_by_priority_.end()) {
    const Limit own{level->second, queue_policy(policy_, priority).max_queue_size,
                    "max_queue_size in the model's configuration"};
    if (exceeds(own)) return own;
  }
  const Limit overall{rows_, policy_.max_queue_size, "--max-queue-size"};
  if (exceeds(overall)) return overall;
  return {};
}

void BatchQueue::make_room(Refusals& refusals) {
  catch_up(refusals);
  // Only a look at every request finds the cancelled ones. The longer the queue, the more seldom
  // that is done, so that refusing stays cheap for a server that is overloaded.
  const Clock::time_point now = clock_.now();
  if (now < next_sweep_) return;
  for (auto position = groups_.begin(); position != groups_.end();) {
    Group& group = (position++)->second;
    if (drop_unwanted(group, group.rows, refusals)) refile(group);
  }
  next_sweep_ = now + microseconds(100) * (waiting_ / 100);
}

BatchQueue::Group& BatchQueue::group_for(const Request& request, bool joinable) {
  shapes_.clear();
  if (joinable) {
    for (const std::optional<Tensor>& input : request.inputs) {
      shapes_.push_back(input ? std::ssize(input->shape()) : 0);
      if (input) shapes_.insert(shapes_.end(), input->shape().begin() + 1, input->shape().end());
    }
  }
  if (const auto found = groups_.find(shapes_); found != groups_.end()) return found->second;
  if (rows_ == 0) groups_.clear();
  auto& [shapes, group] = *groups_.try_emplace(shapes_).first;
  group.shapes = &shapes;
  return group;
}

void BatchQueue::count_rows(Entry& entry, std::int64_t change) {
  entry.rows += change;
  entry.group->rows += change;
  rows_ += change;
  const std::uint64_t priority = entry.rank.priority;
  const std::int64_t limit = queue_policy(policy_, priority).max_queue_size;
  if (limit == 0 || limit >= policy_.max_queue_size) return;
  const std::int64_t rows = rows_by_priority_[priority] += change;
  if (rows == 0) rows_by_priority_.erase(priority);
}

void BatchQueue::set_expiry(Entry& entry, Clock::time_point timeout_end) {
  entry.unlink();
  entry.expiry = std::min(timeout_end, entry.request().deadline);
  if (entry.expiry != kNever) expiring_.insert(entry);
}

void BatchQueue::expire(Entry& entry, Refusals& refusals) {
  Group& group = *entry.group;
  const QueuePolicy::TimeoutAction action =
      queue_policy(policy_, entry.rank.priority).timeout_action;
  if (const std::optional<Error> reason = reason_to_skip(entry.request(), now_)) {
    refusals.emplace_back(take(entry, entry.rows), *reason);
  } else if (action == QueuePolicy::TimeoutAction::kReject) {
    refusals.emplace_back(take(entry, entry.rows),
                          Error(Code::kUnavailable, "Request timeout expired"));
  } else {
    set_expiry(entry, kNever);
    const Rank late{.priority = entry.rank.priority, .late = true, .arrival = entry.rank.arrival};
    auto node = group.entries.extract(std::exchange(entry.rank, late));
    node.key() = late;
    group.entries.insert(std::move(node));
  }
  refile(group);
}

std::int64_t BatchQueue::preferred_size(std::int64_t rows) const {
  return largest_preferred_size(policy_.preferred_sizes, policy_.max_batch_size, rows);
}

BatchQueue::Plan BatchQueue::plan(const Group& group) const {
  if (group.shapes->empty()) return {.count = 1};
  Plan all_that_fit{.start = kNever};
  Plan preferred;
  std::int64_t rows = 0;
  for (const auto& [rank, entry] : group.entries) {
    rows += std::min(entry.rows, policy_.max_batch_size);
    if (rows > policy_.max_batch_size) break;
    ++all_that_fit.count;
    all_that_fit.start = std::min(all_that_fit.start, entry.delay_end);
    if (preferred_size(rows) == rows) preferred.count = all_that_fit.count;
  }
  if (preferred.count > 0) return preferred;
  // No company can bring it to a preferred size any more.
  if (rows >= preferred_size(policy_.max_batch_size)) all_that_fit.start = kAtOnce;
  return all_that_fit;
}

void BatchQueue::refile(Group& group) {
  group.unlink();
  if (group.entries.empty()) {
    // The last one stays, since the next request is likely to have the same shapes.
    if (groups_.size() > 1) groups_.erase(groups_.find(*group.shapes));
    return;
  }
  group.first = group.entries.begin()->first;
  group.start = gathers_ ? plan(group).start : kAtOnce;
  if (group.start > now_) {
    gathering_.insert(group);
  } else {
    group.start = kAtOnce;
    ready_.insert(group);
  }
}

bool BatchQueue::drop_unwanted(Group& group, std::int64_t rows, Refusals& refusals) {
  const std::size_t before = refusals.size();
  for (auto position = group.entries.begin(); position != group.entries.end() && rows >= 0;) {
    Entry& entry = (position++)->second;
    std::optional<Error> reason = reason_to_skip(entry.request(), now_);
    if (entry.split() && entry.split()->failed()) {
      reason = Error(Code::kCancelled, "another part of the request failed");
    }
    if (reason) {
      refusals.emplace_back(take(entry, entry.rows), *reason);
    } else {
      rows -= entry.rows;
    }
  }
  return refusals.size() > before;
}

Job BatchQueue::take(Entry& entry, std::int64_t rows) {
  if (!std::exchange(entry.started, true)) --waiting_;
  count_rows(entry, -rows);
  Job job = entry.split() ? entry.split()->cut(rows) : std::get<Job>(std::move(entry.work));
  if (entry.rows > 0) {
    // A timeout is for the wait until the start.
    set_expiry(entry, kNever);
  } else {
    std::map<Rank, Entry>& entries = entry.group->entries;
    // Nearly always the first, which takes no search.
    entries.erase(&entries.begin()->second == &entry ? entries.begin() : entries.find(entry.rank));
  }
  return job;
}

}  // namespace ingot::server
