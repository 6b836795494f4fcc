#include "server/scheduling/timer.h"

#include <sys/prctl.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <utility>

namespace ingot::server {
namespace {

constexpr Clock::time_point kNever = Clock::time_point::max();

/// The function is shared, so that an alarm may be destroyed while it rings.
using Setting = std::pair<Clock::time_point, std::shared_ptr<std::function<void()>>>;

}  // namespace

class Timer::Schedule {
 public:
  void move(Setting& setting, Clock::time_point time) {
    const std::lock_guard lock(mutex_);
    settings_.erase(setting);
    setting.first = time;
    if (time != kNever) settings_.insert(setting);
    if (time >= wakes_at_) return;
    wakes_at_ = time;
    wake_.notify_one();
  }

  void ring_until_stopped() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      wakes_at_ = settings_.empty() ? kNever : settings_.begin()->first;
      if (wakes_at_ == kNever) {
        wake_.wait(lock);
      } else if (const Clock::time_point time = wakes_at_; time > Clock::now()) {
        wake_.wait_until(lock, time);
      } else {
        auto due = settings_.extract(settings_.begin());
        lock.unlock();
        (*due.value().second)();
        // Without the lock, since what the function holds may own an alarm.
        due = {};
        lock.lock();
      }
    }
  }

  void stop() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  std::set<Setting> settings_;
  Clock::time_point wakes_at_ = kNever;
  bool stopping_ = false;
};

class Timer::ScheduledAlarm final : public Alarm {
 public:
  ScheduledAlarm(std::shared_ptr<Schedule> schedule, std::function<void()> ring)
      : schedule_(std::move(schedule)),
        setting_(kNever, std::make_shared<std::function<void()>>(std::move(ring))) {}
  ~ScheduledAlarm() override { set(kNever); }

  void set(Clock::time_point time) override { schedule_->move(setting_, time); }

 private:
  const std::shared_ptr<Schedule> schedule_;
  /// Guarded by the schedule's mutex.
  Setting setting_;
};

Timer::Timer()
    : schedule_(std::make_shared<Schedule>()), thread_([this] {
        // Linux would otherwise ring up to 50 microseconds late, which is half a usual delay.
        prctl(PR_SET_TIMERSLACK, 1UL);
        schedule_->ring_until_stopped();
      }) {}

std::unique_ptr<Alarm> Timer::make_alarm(std::function<void()> ring) {
  return std::make_unique<ScheduledAlarm>(schedule_, std::move(ring));
}

void Timer::stop() {
  schedule_->stop();
  if (thread_.joinable()) thread_.join();
}

}  // namespace ingot::server
