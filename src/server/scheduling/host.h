#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "server/backends/backend.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/wait_graph.h"

namespace ingot::server {

class Statistics;

/// The instances of one version of a hosted model, and a thread for each. It is the executor of
/// that version's scheduler, so users' code never blocks a compute thread. The backends are
/// destroyed on these threads too. Thread-safe.
class Host final : public Executor, public std::enable_shared_from_this<Host> {
 public:
  /// `alarms` must outlive the model's requests.
  Host(const Model& model, std::size_t instances, Executor& alarms);

  [[nodiscard]] const Seats& seats() const { return seats_; }

  /// Starts the instance's thread. Once for each instance, before any request.
  void install(std::size_t index, std::shared_ptr<Backend> backend);
  /// Runs a batch on that thread before the model is served, and waits for it. If
  /// `check_interruption` throws meanwhile, the host is interrupted.
  void rehearse(std::size_t index, std::span<Job> batch,
                const std::function<void()>& check_interruption);
  /// Whether this thread is running such a batch.
  [[nodiscard]] bool rehearses_here() const;

  /// What a scheduler takes for its backend; it keeps `host`. Without an index, a batch goes to
  /// the instance of the thread that took it, and an unready one leaves batches to the others.
  [[nodiscard]] static std::shared_ptr<Backend> backend_of(std::shared_ptr<Host> host,
                                                           std::optional<std::size_t> index);

  void post(std::function<void()> task) override;
  [[nodiscard]] int thread_share() const override { return 1; }
  [[nodiscard]] Clock::time_point now() const override { return Clock::now(); }
  [[nodiscard]] std::unique_ptr<Alarm> make_alarm(std::function<void()> ring) override;

  /// Whether a batch runs or a request is unanswered. Never after interrupt().
  [[nodiscard]] bool is_busy() const;
  /// Fails the requests that wait and all later ones. Each thread then destroys its backend, after
  /// its present batch, and ends. Does not wait for that.
  void close();
  /// close(), and Backend::interrupt() for each instance.
  void interrupt();

  /// Whether it is closed and join() would not wait.
  [[nodiscard]] bool has_ended() const;
  /// Once, after close(). Waits for batches until `batch_deadline`, and for the backends'
  /// destructors until `deadline`. A thread that is left behind holds on to `surroundings`.
  void join(Clock::time_point batch_deadline, Clock::time_point deadline,
            const std::shared_ptr<const void>& surroundings);

 private:
  class Entrance;

  enum class Activity : std::uint8_t { kNone, kWaiting, kWorking, kRetiring };

  struct Instance {
    /// Guarded by `backends_mutex_`.
    std::shared_ptr<Backend> backend;
    std::thread thread;
    Activity activity = Activity::kNone;
    /// A task that only this thread may take.
    std::function<void()> errand;
  };

  void work(std::size_t index);
  /// Empty once the host is closed and no task is left.
  std::function<void()> next_task(std::size_t index);
  [[nodiscard]] bool leaves_batches_to_others(std::size_t index) const;
  /// Runs the waiting tasks on this thread, since the host's own may be stuck or gone.
  void fail_waiting_batches(std::unique_lock<std::mutex> lock);

  [[nodiscard]] std::shared_ptr<Backend> backend(std::size_t index) const;
  void execute(std::size_t index, std::span<Job> batch);
  [[nodiscard]] std::string unready_reason(std::size_t index) const;
  /// Empty if any instance is ready.
  [[nodiscard]] std::string unready_reason() const;
  /// Needs `mutex_`.
  [[nodiscard]] bool any_is(Activity activity) const;

  const std::string name_;
  const std::shared_ptr<const Statistics> statistics_;
  const Seats seats_;
  Executor& alarms_;
  /// Whether several instances share one queue.
  std::atomic<bool> pooled_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> interrupted_ = false;

  /// Lets other threads call a backend without becoming its last owner.
  mutable std::shared_mutex backends_mutex_;
  /// Taken first by whoever changes a backend, so interrupt() can keep them all while it answers
  /// jobs, whose schedulers take the other lock.
  std::mutex replacement_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  /// For join(), and for the threads of unready instances.
  std::condition_variable changed_;
  std::vector<Instance> instances_;
  std::deque<std::function<void()>> tasks_;
  bool failing_batches_ = false;
  std::shared_ptr<const void> surroundings_;
};

}  // namespace ingot::server
