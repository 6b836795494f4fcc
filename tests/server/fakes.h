#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "server/backends/compiled_backend.h"
#include "server/model.h"
#include "server/observability/statistics.h"
#include "server/scheduling/dynamic_batcher.h"

namespace ingot::server {

/// Runs tasks and moves its clock only when told to, on the test's own thread.
class ManualExecutor final : public Executor {
 public:
  void post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }
  [[nodiscard]] int thread_share() const override { return 1; }
  [[nodiscard]] Clock::time_point now() const override { return now_; }

  [[nodiscard]] std::unique_ptr<Alarm> make_alarm(std::function<void()> ring) override {
    auto alarm = std::make_unique<ManualAlarm>();
    alarm->setting->ring = std::move(ring);
    alarms_.push_back(alarm->setting);
    return alarm;
  }

  [[nodiscard]] std::size_t waiting() const { return tasks_.size(); }

  void run_one() {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    task();
  }

  void run_all() {
    while (!tasks_.empty()) run_one();
  }

  /// Rings the alarms that come due, each at its own time. Runs no task.
  void advance(Clock::duration time) {
    const Clock::time_point end = now_ + time;
    while (const std::shared_ptr<Setting> due = first_due_by(end)) {
      now_ = std::max(now_, std::exchange(due->time, Clock::time_point::max()));
      due->ring();
    }
    now_ = end;
  }

 private:
  struct Setting {
    Clock::time_point time = Clock::time_point::max();
    std::function<void()> ring;
  };

  struct ManualAlarm final : Alarm {
    void set(Clock::time_point time) override { setting->time = time; }
    std::shared_ptr<Setting> setting = std::make_shared<Setting>();
  };

  [[nodiscard]] std::shared_ptr<Setting> first_due_by(Clock::time_point end) const {
    std::shared_ptr<Setting> first;
    for (const std::weak_ptr<Setting>& weak : alarms_) {
      std::shared_ptr<Setting> alarm = weak.lock();
      if (alarm && alarm->time <= end && (!first || alarm->time < first->time)) {
        first = std::move(alarm);
      }
    }
    return first;
  }

  std::deque<std::function<void()>> tasks_;
  std::vector<std::weak_ptr<Setting>> alarms_;
  // Far ahead of the real clock, so that only this one makes a deadline pass.
  Clock::time_point now_ = Clock::now() + std::chrono::days(1);
};

/// Such as "x", float32, {-1, 3}.
inline TensorSpec spec(std::string name, DType dtype, const Shape& shape) {
  TensorSpec result{.name = std::move(name), .dtype = dtype};
  for (const std::int64_t size : shape) result.shape.push_back({.size = size});
  return result;
}

inline std::shared_ptr<const Model> with_scheduler(Model model,
                                                   std::shared_ptr<Scheduler> scheduler) {
  model.statistics = std::make_shared<Statistics>();
  model.scheduler = std::move(scheduler);
  return std::make_shared<const Model>(std::move(model));
}

/// Puts the real batcher and backend in front of a function.
inline std::shared_ptr<const Model> with_function(Model model, Executor& executor,
                                                  CompiledBackend::Run function,
                                                  BatchPolicy policy = {}) {
  policy.max_batch_size = model.max_batch_size;
  return with_scheduler(std::move(model),
                        make_dynamic_batcher(std::make_shared<CompiledBackend>(std::move(function)),
                                             std::move(policy), executor));
}

template <typename T>
Tensor tensor_of(DType dtype, Shape shape, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

template <typename T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.elements<T>().begin(), tensor.elements<T>().end()};
}

}  // namespace ingot::server
