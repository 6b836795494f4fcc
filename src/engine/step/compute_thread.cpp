#include "engine/step/compute_thread.h"

#include <csignal>
#include <ctime>
#include <system_error>
#include <utility>

#include "core/fail.h"

namespace ingot::step {
namespace {

constexpr std::chrono::microseconds kWorthAThread(30);

timespec next_poll_time() {
  constexpr std::int64_t kSecond = 1'000'000'000;
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const std::int64_t nanoseconds = time.tv_nsec + kPollNanoseconds;
  return {time.tv_sec + nanoseconds / kSecond, nanoseconds % kSecond};
}

}  // namespace

ComputeThread::ComputeThread(BatchRunner& runner) : runner_(runner) {
  sem_init(&started_, 0, 0);
  sem_init(&finished_, 0, 0);
  // Signals go to the application's threads, where they can wake a callback that waits.
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  const auto entry = [](void* self) -> void* {
    static_cast<ComputeThread*>(self)->serve();
    return nullptr;
  };
  const int error = pthread_create(&thread_, nullptr, entry, this);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (error != 0) {
    fail(Code::kUnavailable, "cannot start a thread: {}. A step without prefetch needs none",
         std::generic_category().message(error));
  }
}

ComputeThread::~ComputeThread() {
  if (getpid() != process_) return;  // A callback forked, and the thread stayed with the parent.
  runner_.cancel();
  stopping_ = true;
  sem_post(&started_);
  pthread_join(thread_, nullptr);
  sem_destroy(&started_);
  sem_destroy(&finished_);
}

void ComputeThread::start(std::int64_t batch) {
  if (latest_time_ < kWorthAThread) {
    const Clock::time_point begun = Clock::now();
    runner_.run(batch);
    latest_time_ = Clock::now() - begun;
    return;
  }
  runner_.begin_batch();
  batch_ = batch;
  busy_ = true;
  sem_post(&started_);
}

void ComputeThread::finish() {
  while (busy_) {
    const timespec deadline = next_poll_time();
    busy_ = sem_clockwait(&finished_, CLOCK_MONOTONIC, &deadline) != 0;
    if (busy_) check_not_forked();
    runner_.poll();
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ComputeThread::check_not_forked() const {
  if (getpid() != process_) {
    fail(Code::kUnsupported, "a step that prefetches cannot go on in the child of a fork");
  }
}

void ComputeThread::serve() {
  pthread_setname_np(pthread_self(), "ingot-step");
  while (true) {
    if (sem_wait(&started_) != 0) continue;
    if (stopping_) return;
    const Clock::time_point begun = Clock::now();
    try {
      runner_.run_without_polling(batch_);
    } catch (...) {
      failure_ = std::current_exception();
    }
    latest_time_ = Clock::now() - begun;
    sem_post(&finished_);
  }
}

}  // namespace ingot::step
