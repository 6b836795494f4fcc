#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "server/backends/backend.h"
#include "server/model.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/scheduler.h"
#include "server/scheduling/split_request.h"

namespace ingot::server {

/// Whenever a worker is free, gives it the oldest request and the waiting ones of the same shapes.
/// It never waits for a batch to fill: batches form only while the workers are busy.
/// Must be owned by a shared_ptr, and `executor` must outlive its requests.
class DynamicBatcher final : public Scheduler, public std::enable_shared_from_this<DynamicBatcher> {
 public:
  DynamicBatcher(std::unique_ptr<Backend> backend, QueuePolicy policy, Executor& executor)
      : backend_(std::move(backend)), policy_(policy), executor_(executor) {}

  void enqueue(Job job) override;

 private:
  struct Entry {
    Job job;
    std::int64_t rows;
    bool joinable;
    /// Set when `job` is a piece of a larger request, whose next piece takes this one's place.
    std::shared_ptr<SplitRequest> whole;

    [[nodiscard]] std::int64_t rows_with_rest() const {
      return rows + (whole ? whole->rows_left() : 0);
    }
  };
  using Queue = std::list<Entry>;

  /// Jobs to fail once the lock is released.
  using Refusals = std::vector<std::pair<Job, Error>>;

  [[nodiscard]] Entry make_entry(Job job) const;
  [[nodiscard]] Entry next_piece(std::shared_ptr<SplitRequest> whole) const;
  void post_turn();
  void take_turn();

  // These need `mutex_`.
  [[nodiscard]] bool has_room_for(const Entry& entry) const;
  std::vector<Job> take_batch(Refusals& refusals);
  /// Removes the entry if nobody wants its answer, and then moves `position` on.
  bool drop_if_unwanted(Queue::iterator& position, Clock::time_point now, Refusals& refusals);

  const std::unique_ptr<Backend> backend_;
  const QueuePolicy policy_;
  Executor& executor_;

  std::mutex mutex_;
  Queue queue_;
  std::int64_t queued_rows_ = 0;
  bool turn_posted_ = false;
};

}  // namespace ingot::server
