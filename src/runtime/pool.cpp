// A parallel_for is a Job on its caller's stack, with a Seat for each participant. The caller takes
// seat 0 and offers the others to idle workers through their mailboxes. When no index is left, it
// withdraws the offers that nobody took and waits for the rest.
#include "runtime/pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#include "runtime/cpu_budget.h"
#include "runtime/status.h"
#include "runtime/threads.h"

namespace ingot::runtime {
namespace {

using std::memory_order_acquire;
using std::memory_order_relaxed;
using std::memory_order_release;

constexpr std::size_t kCacheLine = 64;
/// Spans the gap between two kernels, and usually between two calls, but not an idle spell.
constexpr std::int64_t kWorkerSpinNanoseconds = 300'000;
constexpr std::int64_t kCallerSpinNanoseconds = 5'000'000;

struct alignas(8) Range {
  std::uint32_t begin;
  std::uint32_t end;
};

struct Seat;

struct Job {
  ingot_abi_task task;
  const void* closure;
  std::intptr_t first;  ///< What ranges count from.
  std::uintptr_t float_mode;
  Seat* seats;
  int seat_count;
};

/// Holds its own copy of the job, so that a worker fetches one cache line to begin.
struct alignas(kCacheLine) Seat {
  std::atomic<Range> range;
  Job job;
};

/// Moves the far half of another seat's range to `own`, which is empty.
bool steal(Seat& own) {
  const Job& job = own.job;
  const auto position = static_cast<int>(&own - job.seats);
  for (int step = 1; step < job.seat_count; ++step) {
    std::atomic<Range>& victim = job.seats[(position + step) % job.seat_count].range;
    for (Range range = victim.load(memory_order_relaxed); range.begin < range.end;) {
      const std::uint32_t middle = range.begin + (range.end - range.begin) / 2;
      if (victim.compare_exchange_weak(range, {range.begin, middle}, memory_order_relaxed)) {
        // Keeping one index back guarantees progress however the others steal.
        own.range.store({middle + 1, range.end}, memory_order_relaxed);
        job.task(job.closure, job.first + static_cast<std::intptr_t>(middle), position);
        return true;
      }
    }
  }
  return false;
}

void work(Seat& seat) {
  const Job job = seat.job;
  do {
    for (Range range = seat.range.load(memory_order_relaxed); range.begin < range.end;) {
      const Range rest = {range.begin + 1, range.end};
      if (seat.range.compare_exchange_weak(range, rest, memory_order_relaxed)) {
        job.task(job.closure, job.first + static_cast<std::intptr_t>(range.begin),
                 &seat - job.seats);
        range = rest;
      }
    }
  } while (steal(seat));
}

class alignas(2 * kCacheLine) Worker {
 public:
  /// False if the worker belongs to another job.
  bool offer(Seat& seat) {
    std::uintptr_t state = kIdle;
    while (!mailbox_.compare_exchange_weak(state, address_of(seat))) {
      if (state > kIdle) return false;
    }
    if (state == kUnborn) start();
    if (state == kAsleep) {
      alarm_.fetch_add(1);
      syscall(SYS_futex, &alarm_, FUTEX_WAKE_PRIVATE, 1);
    }
    return true;
  }

  /// Returns once the worker will never again touch the job that `seat` belongs to.
  void dismiss(Seat& seat) {
    std::uintptr_t state = address_of(seat);
    if (mailbox_.compare_exchange_strong(state, kIdle, memory_order_acquire)) return;
    const auto gone = [&] {
      return mailbox_.load(memory_order_acquire) != (address_of(seat) | kTaken);
    };
    if (spin_until(gone, kCallerSpinNanoseconds)) return;
    while (!gone()) usleep(100);
  }

  void forget_thread() { mailbox_.store(kUnborn, memory_order_relaxed); }

 private:
  // The mailbox holds one of these three, or a seat's address, with kTaken once work has begun.
  static constexpr std::uintptr_t kUnborn = 0;
  static constexpr std::uintptr_t kAsleep = 1;
  static constexpr std::uintptr_t kIdle = 2;
  static constexpr std::uintptr_t kTaken = 1;

  static std::uintptr_t address_of(Seat& seat) { return reinterpret_cast<std::uintptr_t>(&seat); }

  /// If the system refuses the thread, offers go untaken and callers do the work themselves.
  void start() {
    pthread_t thread{};
    const auto entry = [](void* worker) -> void* { static_cast<Worker*>(worker)->serve(); };
    if (start_thread(thread, entry, this) == 0) pthread_detach(thread);
  }

  [[noreturn]] void serve() {
    settle_thread("ingot-pool");
    while (true) {
      std::uintptr_t state = kIdle;
      const auto offered = [&] { return (state = mailbox_.load(memory_order_relaxed)) != kIdle; };
      if (!spin_until(offered, kWorkerSpinNanoseconds)) {
        sleep();
      } else if (mailbox_.compare_exchange_strong(state, state | kTaken, memory_order_acquire)) {
        Seat& seat = *reinterpret_cast<Seat*>(state);  // NOLINT(performance-no-int-to-ptr)
        if (seat.job.float_mode != float_mode()) set_float_mode(seat.job.float_mode);
        work(seat);
        mailbox_.store(kIdle, memory_order_release);
      }
    }
  }

  void sleep() {
    std::uintptr_t state = kIdle;
    if (!mailbox_.compare_exchange_strong(state, kAsleep)) return;
    while (true) {
      const std::uint32_t rung = alarm_.load();
      if (mailbox_.load() != kAsleep) return;
      syscall(SYS_futex, &alarm_, FUTEX_WAIT_PRIVATE, rung, nullptr);
    }
  }

  std::atomic<std::uintptr_t> mailbox_ = kUnborn;
  std::atomic<std::uint32_t> alarm_ = 0;
};

constinit Worker workers[kMaxThreads - 1];
alignas(kCacheLine) constinit std::atomic<int> pool_size = 0;  // 0 until first asked for.
alignas(kCacheLine) constinit std::atomic<int> team_count = 0;

[[gnu::constructor]] void restart_after_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    for (int i = 0; i < pool_size - 1; ++i) workers[i].forget_thread();
    pool_size = 0;
    team_count = 0;
  });
}

/// Runs `job`'s first `count` indices, with help from the first `worker_count` workers.
void share_out(Job job, std::uint32_t count, int worker_count) {
  alignas(Seat) std::byte storage[kMaxThreads * sizeof(Seat)];
  job.seats = reinterpret_cast<Seat*>(storage);
  const auto boundary = [&](int seat) {
    return static_cast<std::uint32_t>(std::uint64_t{count} * seat / job.seat_count);
  };
  for (int i = 0; i < job.seat_count; ++i) {
    new (&job.seats[i]) Seat{Range{boundary(i), boundary(i + 1)}, job};
    if (i < worker_count) __builtin_prefetch(&workers[i], 1);
  }

  // Always in the same order, so that a worker meets the same part of the data in each kernel.
  Worker* seated[kMaxThreads];
  int filled = 1;
  for (int i = 0; i < worker_count && filled < job.seat_count; ++i) {
    if (workers[i].offer(job.seats[filled])) seated[filled++] = &workers[i];
  }
  work(job.seats[0]);
  for (int i = 1; i < filled; ++i) seated[i]->dismiss(job.seats[i]);
}

ingot_status choose_pool_size(int& size) {
  const char* text = std::getenv("INGOT_NUM_THREADS");
  if (text == nullptr || text[0] == '\0') {
    size = std::min({cpus_in_affinity_mask(), cpus_in_cgroup_quota(), kMaxThreads});
    return INGOT_OK;
  }
  char* end = nullptr;
  const long number = std::strtol(text, &end, 10);
  if (*end != '\0' || number < 1 || number > kMaxThreads) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "INGOT_NUM_THREADS: expected a number from 1 to %d, got '%s'", kMaxThreads,
                      text);
  }
  size = static_cast<int>(number);
  return INGOT_OK;
}

}  // namespace

Team::~Team() {
  if (counted_) team_count.fetch_sub(1, memory_order_relaxed);
}

void Team::parallel_for(ingot_abi_task task, const void* closure, std::intptr_t count) {
  int seat_count = 1;
  int worker_count = 0;
  if (count > 1) {
    if (!counted_) team_count.fetch_add(1, memory_order_relaxed);
    counted_ = true;
    // Each team's caller occupies a processor, and the teams share what is left.
    const int teams = std::max(team_count.load(memory_order_relaxed), 1);
    const int processors = pool_size.load(memory_order_relaxed);
    worker_count = processors - teams;
    const int share = std::min(size_, (processors + teams - 1) / teams);
    seat_count = static_cast<int>(std::min<std::intptr_t>(share, count));
  }
  if (seat_count <= 1) {
    for (std::intptr_t index = 0; index < count; ++index) task(closure, index, 0);
    return;
  }
  for (std::intptr_t first = 0; first < count;) {
    const std::intptr_t round = std::min<std::intptr_t>(count - first, INT32_MAX);
    share_out({task, closure, first, float_mode(), nullptr, seat_count},
              static_cast<std::uint32_t>(round), worker_count);
    first += round;
  }
}

}  // namespace ingot::runtime

ingot_status ingot_thread_count(int32_t* count) {
  using ingot::runtime::pool_size;
  int size = pool_size.load(std::memory_order_relaxed);
  if (size == 0) {
    INGOT_TRY(ingot::runtime::choose_pool_size(size));
    if (int first = 0; !pool_size.compare_exchange_strong(first, size)) size = first;
  }
  *count = size;
  return INGOT_OK;
}
