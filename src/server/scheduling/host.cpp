#include "server/scheduling/host.h"

#include <algorithm>
#include <future>
#include <iterator>
#include <utility>

#include "core/log.h"
#include "server/model.h"
#include "server/observability/statistics.h"
#include "server/scheduling/readiness.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

/// How often to ask about what does not announce itself: readiness, and an interruption.
constexpr std::chrono::milliseconds kPollInterval(10);
constexpr const char* kStopping = "the server is stopping";

thread_local const Host* own_host = nullptr;
thread_local std::size_t own_instance = 0;
thread_local bool rehearsing = false;

}  // namespace

class Host::Entrance final : public Backend {
 public:
  Entrance(std::shared_ptr<Host> host, std::optional<std::size_t> index)
      : host_(std::move(host)), index_(index) {}

  void execute(std::span<Job> batch, int /*threads*/) override {
    host_->execute(index_.value_or(own_instance), batch);
  }

  [[nodiscard]] std::string unready_reason() const override {
    return index_ ? host_->unready_reason(*index_) : host_->unready_reason();
  }

 private:
  const std::shared_ptr<Host> host_;
  const std::optional<std::size_t> index_;
};

Host::Host(const Model& model, std::size_t instances, Executor& alarms)
    : name_(model.name),
      statistics_(model.statistics),
      seats_(make_seats(model.name, instances)),
      alarms_(alarms),
      instances_(instances) {}

void Host::install(std::size_t index, std::shared_ptr<Backend> backend) {
  const std::lock_guard replacing(replacement_mutex_);
  const std::scoped_lock lock(backends_mutex_, mutex_);
  Instance& instance = instances_[index];
  instance.thread = std::thread([self = shared_from_this(), index] { self->work(index); });
  instance.backend = std::move(backend);
  instance.activity = Activity::kWaiting;
}

void Host::rehearse(std::size_t index, std::span<Job> batch,
                    const std::function<void()>& check_interruption) {
  // The task owns its jobs, since it outlives this call if it gets stuck.
  const auto task = std::make_shared<std::packaged_task<void()>>(
      [this, index,
       jobs = std::vector<Job>(std::move_iterator(batch.begin()),
                               std::move_iterator(batch.end()))]() mutable {
        std::vector<Job> taken = std::move(jobs);
        if (closed_) return;
        const Occupation occupation(*seats_[index], taken);
        rehearsing = true;
        backend(index)->execute(taken, thread_share());
        rehearsing = false;
      });
  const std::future<void> done = task->get_future();
  {
    const std::lock_guard lock(mutex_);
    instances_[index].errand = [task] { (*task)(); };
  }
  wake_.notify_all();
  try {
    while (done.wait_for(kPollInterval) != std::future_status::ready) check_interruption();
  } catch (...) {
    interrupt();
    throw;
  }
}

bool Host::rehearses_here() const { return own_host == this && rehearsing; }

std::shared_ptr<Backend> Host::backend_of(std::shared_ptr<Host> host,
                                          std::optional<std::size_t> index) {
  host->pooled_ = !index && host->instances_.size() > 1;
  return std::make_shared<Entrance>(std::move(host), index);
}

void Host::post(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (closed_) return fail_waiting_batches(std::move(lock));
  lock.unlock();
  wake_.notify_one();
}

std::unique_ptr<Alarm> Host::make_alarm(std::function<void()> ring) {
  return alarms_.make_alarm(std::move(ring));
}

bool Host::is_busy() const {
  const std::lock_guard lock(mutex_);
  return !interrupted_ && (any_is(Activity::kWorking) || statistics_->has_unanswered());
}

void Host::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  wake_.notify_all();
  changed_.notify_all();
  fail_waiting_batches(std::move(lock));
}

void Host::interrupt() {
  if (interrupted_.exchange(true)) return;
  // While this is held, no thread can begin to destroy its backend.
  const std::lock_guard lock(replacement_mutex_);
  close();
  for (const Instance& instance : instances_) {
    if (instance.backend) instance.backend->interrupt();
  }
}

bool Host::has_ended() const {
  const std::lock_guard lock(mutex_);
  return closed_ && std::ranges::all_of(instances_, [](const Instance& instance) {
           return instance.activity == Activity::kNone;
         });
}

void Host::join(Clock::time_point batch_deadline, Clock::time_point deadline,
                const std::shared_ptr<const void>& surroundings) {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_until(lock, batch_deadline, [&] { return !any_is(Activity::kWorking); })) {
    lock.unlock();
    interrupt();
    lock.lock();
  }
  changed_.wait_until(lock, deadline,
                      [&] { return !any_is(Activity::kWaiting) && !any_is(Activity::kRetiring); });
  for (Instance& instance : instances_) {
    if (instance.activity != Activity::kNone) {
      log::warning("an instance of '{}' does not return, and is left running", name_);
      surroundings_ = surroundings;
      instance.thread.detach();
    } else if (instance.thread.joinable()) {
      instance.thread.join();
    }
  }
}

void Host::work(std::size_t index) {
  let_the_waker_go_on();
  own_host = this;
  own_instance = index;
  while (const std::function<void()> task = next_task(index)) task();

  std::shared_ptr<Backend> retired;
  {
    const std::lock_guard replacing(replacement_mutex_);
    const std::lock_guard lock(backends_mutex_);
    retired.swap(instances_[index].backend);
  }
  retired.reset();
  const std::lock_guard lock(mutex_);
  instances_[index].activity = Activity::kNone;
  changed_.notify_all();
}

std::function<void()> Host::next_task(std::size_t index) {
  Instance& instance = instances_[index];
  std::unique_lock lock(mutex_);
  instance.activity = Activity::kWaiting;
  if (closed_) changed_.notify_all();
  while (!instance.errand && !closed_) {
    if (tasks_.empty()) {
      wake_.wait(lock);
      continue;
    }
    if (pooled_) {
      lock.unlock();
      const bool passes = leaves_batches_to_others(index);
      lock.lock();
      if (passes) {
        wake_.notify_one();
        changed_.wait_for(lock, kPollInterval);
      }
      if (passes || tasks_.empty()) continue;
    }
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    instance.activity = Activity::kWorking;
    return task;
  }
  instance.activity = instance.errand ? Activity::kWorking : Activity::kRetiring;
  return std::exchange(instance.errand, nullptr);
}

bool Host::leaves_batches_to_others(std::size_t index) const {
  return !unready_reason(index).empty() && unready_reason().empty();
}

void Host::fail_waiting_batches(std::unique_lock<std::mutex> lock) {
  // Each task posts the next, which would otherwise nest as deep as the queue is long.
  if (std::exchange(failing_batches_, true)) return;
  while (!tasks_.empty()) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
  }
  failing_batches_ = false;
}

std::shared_ptr<Backend> Host::backend(std::size_t index) const {
  const std::shared_lock lock(backends_mutex_);
  return instances_[index].backend;
}

void Host::execute(std::size_t index, std::span<Job> batch) {
  // Not closed means on one of the host's threads, which alone may own a backend.
  const std::shared_ptr<Backend> instance = closed_ ? nullptr : backend(index);
  const std::string reason = instance ? instance->unready_reason() : kStopping;
  if (!reason.empty()) {
    for (Job& job : batch) job.fail(unready_error(*job.request().model, reason));
    return;
  }
  const Occupation occupation(*seats_[index], batch);
  instance->execute(batch, thread_share());
}

std::string Host::unready_reason(std::size_t index) const {
  if (closed_) return kStopping;
  const std::shared_lock lock(backends_mutex_);
  const Backend* instance = instances_[index].backend.get();
  return instance != nullptr ? instance->unready_reason() : kStopping;
}

std::string Host::unready_reason() const {
  return reason_if_none_is_ready(instances_.size(),
                                 [&](std::size_t index) { return unready_reason(index); });
}

bool Host::any_is(Activity activity) const {
  return std::ranges::find(instances_, activity, &Instance::activity) != instances_.end();
}

}  // namespace ingot::server
