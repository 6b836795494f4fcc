#pragma once

#include <memory>
#include <utility>

#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// Stands in front of another scheduler, and leaves all but enqueue() to it.
class SchedulerFront : public Scheduler {
 public:
  explicit SchedulerFront(std::shared_ptr<Scheduler> scheduler)
      : scheduler_(std::move(scheduler)) {}

  [[nodiscard]] std::size_t waiting() const final { return scheduler_->waiting(); }
  [[nodiscard]] std::string unready_reason() const override { return scheduler_->unready_reason(); }
  [[nodiscard]] bool has_sequences() const final { return scheduler_->has_sequences(); }
  [[nodiscard]] bool holds(const SequenceId& id) const final { return scheduler_->holds(id); }
  void abandon(const SequenceId& id) final { scheduler_->abandon(id); }
  [[nodiscard]] std::vector<std::string> callees() const final { return scheduler_->callees(); }
  void drain() final { scheduler_->drain(); }

 protected:
  [[nodiscard]] Scheduler& behind() const { return *scheduler_; }

 private:
  const std::shared_ptr<Scheduler> scheduler_;
};

}  // namespace ingot::server
