#pragma once

#include <functional>
#include <memory>
#include <thread>

#include "server/scheduling/executor.h"

namespace ingot::server {

/// Rings alarms, one at a time, on a thread of its own. It sleeps while none is due. Thread-safe.
class Timer {
 public:
  Timer();
  ~Timer() { stop(); }

  /// As Executor::make_alarm.
  [[nodiscard]] std::unique_ptr<Alarm> make_alarm(std::function<void()> ring);
  /// Waits for a ring that has begun, after which there are no more. Only for the timer's owner.
  void stop();

 private:
  class Schedule;
  class ScheduledAlarm;

  const std::shared_ptr<Schedule> schedule_;
  std::thread thread_;
};

}  // namespace ingot::server
