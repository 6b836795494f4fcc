#include "server/scheduling/dynamic_batcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <utility>

namespace ingot::server {
namespace {

/// The leading extent that all inputs share. Without one, joining requests could make a wrong one
/// look right. Rows that hold no data count as none, since a shape alone can claim any number.
std::optional<std::int64_t> shared_rows(const std::vector<Tensor>& inputs) {
  const auto holds_data = [](const Tensor& input) { return input.byte_size() > 0; };
  const auto agrees = [&](const Tensor& input) {
    return !input.shape().empty() && input.shape()[0] == inputs[0].shape()[0];
  };
  if (!std::ranges::any_of(inputs, holds_data) || !std::ranges::all_of(inputs, agrees)) return {};
  return inputs[0].shape()[0];
}

bool have_like_rows(const Request& a, const Request& b) {
  return std::ranges::equal(a.inputs, b.inputs, [](const Tensor& x, const Tensor& y) {
    return std::equal(x.shape().begin() + 1, x.shape().end(), y.shape().begin() + 1,
                      y.shape().end());
  });
}

}  // namespace

void DynamicBatcher::enqueue(Job job) {
  Entry entry = make_entry(std::move(job));
  Refusals refusals;
  bool needs_turn = false;
  {
    const std::lock_guard lock(mutex_);
    if (!has_room_for(entry)) {
      const Clock::time_point now = Clock::now();
      for (auto position = queue_.begin(); position != queue_.end();) {
        if (!drop_if_unwanted(position, now, refusals)) ++position;
      }
    }
    if (has_room_for(entry)) {
      queued_rows_ += entry.rows_with_rest();
      queue_.push_back(std::move(entry));
      needs_turn = !std::exchange(turn_posted_, true);
    } else {
      // It begins with Triton's words, which clients match.
      const std::string message = fmt::format(
          "Exceeds maximum queue size: {} rows are waiting, {} more came, and the limit is {}. "
          "Try again later, or raise --max-queue-size",
          queued_rows_, entry.rows_with_rest(), policy_.max_queue_size);
      refusals.emplace_back(std::move(entry.job), Error(Code::kUnavailable, message));
    }
  }
  if (needs_turn) post_turn();
  for (auto& [refused, error] : refusals) refused.fail(error);
}

DynamicBatcher::Entry DynamicBatcher::make_entry(Job job) const {
  const std::optional<std::int64_t> rows =
      policy_.max_batch_size > 0 ? shared_rows(job.request().inputs) : std::nullopt;
  if (rows > policy_.max_batch_size) {
    return next_piece(std::make_shared<SplitRequest>(std::move(job), *rows));
  }
  return {.job = std::move(job), .rows = rows.value_or(1), .joinable = rows.has_value()};
}

DynamicBatcher::Entry DynamicBatcher::next_piece(std::shared_ptr<SplitRequest> whole) const {
  const std::int64_t rows = std::min(whole->rows_left(), policy_.max_batch_size);
  return {.job = whole->cut(rows), .rows = rows, .joinable = true, .whole = std::move(whole)};
}

bool DynamicBatcher::has_room_for(const Entry& entry) const {
  // An empty queue takes anything, or a request above the limit could never run.
  return queue_.empty() || entry.rows_with_rest() <= policy_.max_queue_size - queued_rows_;
}

void DynamicBatcher::post_turn() {
  executor_.post([self = shared_from_this()] { self->take_turn(); });
}

void DynamicBatcher::take_turn() {
  Refusals refusals;
  std::unique_lock lock(mutex_);
  std::vector<Job> batch = take_batch(refusals);
  const bool more = turn_posted_ = !queue_.empty();
  lock.unlock();

  // Before the batch runs, so that another worker takes the rest and the cores are shared.
  if (more) post_turn();
  for (auto& [refused, error] : refusals) refused.fail(error);
  if (!batch.empty()) backend_->execute(batch, executor_.thread_share());
}

std::vector<Job> DynamicBatcher::take_batch(Refusals& refusals) {
  const Clock::time_point now = Clock::now();
  std::vector<Job> batch;
  std::int64_t room = policy_.max_batch_size;
  for (auto position = queue_.begin(); position != queue_.end() && (batch.empty() || room > 0);) {
    if (drop_if_unwanted(position, now, refusals)) continue;
    Entry& entry = *position;
    if (!batch.empty() && !(entry.joinable && entry.rows <= room &&
                            have_like_rows(batch[0].request(), entry.job.request()))) {
      ++position;
      continue;
    }
    room = entry.joinable ? room - entry.rows : 0;
    queued_rows_ -= entry.rows;
    batch.push_back(std::move(entry.job));
    if (entry.whole && entry.whole->rows_left() > 0) {
      queue_.insert(position, next_piece(entry.whole));
    }
    position = queue_.erase(position);
  }
  return batch;
}

bool DynamicBatcher::drop_if_unwanted(Queue::iterator& position, Clock::time_point now,
                                      Refusals& refusals) {
  std::optional<Error> reason = reason_to_skip(position->job.request(), now);
  if (position->whole && position->whole->failed()) {
    reason = Error(Code::kCancelled, "another part of the request failed");
  }
  if (!reason) return false;
  queued_rows_ -= position->rows_with_rest();
  refusals.emplace_back(std::move(position->job), *reason);
  position = queue_.erase(position);
  return true;
}

}  // namespace ingot::server
