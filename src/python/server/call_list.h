#pragma once

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "python/server/execution.h"
#include "server/scheduling/wait_graph.h"

namespace ingot::python {

/// The calls that one instance has under way. Thread-safe. Its lock may be taken with the GIL, so
/// nothing that could ask for the GIL happens under it.
class CallList {
 public:
  explicit CallList(std::size_t capacity)
      : capacity_(capacity), alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (alarm_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  CallList(const CallList&) = delete;
  CallList& operator=(const CallList&) = delete;
  ~CallList() { close(alarm_); }

  /// Readable when a call may no longer be wanted. That is how the event loop hears of it from
  /// threads which must not wait for the GIL.
  [[nodiscard]] int alarm() const { return alarm_; }
  void ring() const { eventfd_write(alarm_, 1); }

  /// False after interrupt().
  bool add(std::shared_ptr<Execution> execution) {
    const std::lock_guard lock(mutex_);
    if (interrupted_) return false;
    latest_has_begun_ = false;
    latest_ = execution.get();
    executions_.push_back(std::move(execution));
    return true;
  }

  /// On the event loop's thread.
  void note_beginning(const Execution& execution) {
    loop_thread_ = std::this_thread::get_id();
    const std::lock_guard lock(mutex_);
    if (&execution == latest_) latest_has_begun_ = true;
    changed_.notify_one();
  }

  void remove(const std::shared_ptr<Execution>& execution) {
    const std::lock_guard lock(mutex_);
    if (execution.get() == latest_) latest_has_begun_ = true;
    std::erase(executions_, execution);
    changed_.notify_one();
  }

  [[nodiscard]] bool is_full() const {
    const std::lock_guard lock(mutex_);
    return executions_.size() >= capacity_;
  }

  /// While the event loop is too busy to begin the latest call, requests are better off in the
  /// queue, where they form batches and other instances can take them.
  void wait_for_room(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, patience, [&] { return interrupted_ || latest_has_begun_; });
    changed_.wait(lock, [&] { return interrupted_ || executions_.size() < capacity_; });
  }

  /// The event loop's thread, in the graph of who waits for whom.
  [[nodiscard]] const std::shared_ptr<server::Wait>& loop_wait() const { return loop_wait_; }
  [[nodiscard]] bool is_on_loop() const { return loop_thread_ == std::this_thread::get_id(); }

  void interrupt() {
    std::unique_lock lock(mutex_);
    interrupted_ = true;
    const std::vector<std::shared_ptr<Execution>> executions = executions_;
    lock.unlock();
    for (const auto& execution : executions) execution->interrupt();
    changed_.notify_one();
    ring();
  }

  [[nodiscard]] bool interrupted() const {
    const std::lock_guard lock(mutex_);
    return interrupted_;
  }

 private:
  const std::size_t capacity_;
  const int alarm_;
  const std::shared_ptr<server::Wait> loop_wait_ = server::make_thread_wait();
  std::atomic<std::thread::id> loop_thread_;
  mutable std::mutex mutex_;
  /// For the instance's thread.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Execution>> executions_;
  const Execution* latest_ = nullptr;
  bool latest_has_begun_ = false;
  bool interrupted_ = false;
};

}  // namespace ingot::python
