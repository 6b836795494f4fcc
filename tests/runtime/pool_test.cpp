#include "runtime/pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <thread>
#include <vector>

#include "ingot/runtime.h"

namespace ingot::runtime {
namespace {

// The same on every machine, and set before anything asks for the pool's size.
constexpr int kThreads = 4;
const int kEnvironmentSet = setenv("INGOT_NUM_THREADS", "4", 1);

using Body = std::function<void(std::intptr_t index, std::intptr_t worker)>;

void parallel_for(int threads, std::intptr_t count, const Body& body) {
  std::int32_t size = 0;
  ASSERT_EQ(ingot_thread_count(&size), INGOT_OK);
  ASSERT_EQ(size, kThreads);
  const ingot_abi_task task = [](const void* closure, std::intptr_t index, std::intptr_t worker) {
    (*static_cast<const Body*>(closure))(index, worker);
  };
  Team(threads).parallel_for(task, &body, count);
}

/// Whether each index ran once, and no two at once with the same worker or one out of range.
bool covers_once(int threads, std::intptr_t count) {
  std::vector<int> runs(count);
  std::array<std::atomic<bool>, kThreads> busy = {};
  std::atomic<bool> clashed = false;
  parallel_for(threads, count, [&](std::intptr_t index, std::intptr_t worker) {
    if (worker >= threads || busy.at(worker).exchange(true)) clashed = true;
    ++runs[index];
    if (index % 64 == 63) std::this_thread::yield();
    busy.at(worker) = false;
  });
  return !clashed && runs == std::vector<int>(count, 1);
}

/// Runs `body` on every thread of the pool at once; false if they do not all come.
bool on_every_thread(const Body& body) {
  std::atomic<int> arrived = 0;
  std::atomic<bool> late = false;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  parallel_for(kThreads, kThreads, [&](std::intptr_t index, std::intptr_t worker) {
    for (++arrived; arrived < kThreads && !late; std::this_thread::yield()) {
      if (std::chrono::steady_clock::now() > deadline) late = true;
    }
    body(index, worker);
  });
  return !late;
}

TEST(Pool, RunsEachIndexOnce) {
  for (int threads = 1; threads <= kThreads; ++threads) {
    for (const int count : {0, 1, 2, 3, 4, 5, 63, 1000}) {
      EXPECT_TRUE(covers_once(threads, count)) << threads << " " << count;
    }
  }
}

TEST(Pool, GivesEachThreadTheSameHomeEveryTimeAndWakesSleepers) {
  for (int round = 0; round < 5; ++round) {
    EXPECT_TRUE(on_every_thread([](auto index, auto worker) { EXPECT_EQ(index, worker); }));
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

TEST(Pool, ServesManyCallers) {
  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int round = 0; round < 1500; ++round) ASSERT_TRUE(covers_once(kThreads, round % 70));
    });
  }
}

TEST(Pool, ACallerFinishesAloneWhileEveryWorkerIsBusy) {
  std::atomic<bool> done = false;
  EXPECT_TRUE(on_every_thread([&](std::intptr_t, std::intptr_t worker) {
    if (worker == 0) {
      std::jthread([] { EXPECT_TRUE(covers_once(kThreads, 100)); }).join();
      done = true;
    }
    while (!done) std::this_thread::yield();
  }));
}

TEST(Pool, WorkersFollowTheCallersRoundingAndBlockSignals) {
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    EXPECT_TRUE(on_every_thread([&](std::intptr_t, std::intptr_t worker) {
      const volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
      sigset_t blocked;
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      EXPECT_EQ(sigismember(&blocked, SIGINT), worker > 0);
    }));
  }
}

TEST(Pool, RestartsInAChildForkedWhileOthersWereMidCall) {
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(covers_once(kThreads, 200));
  });
  for (int round = 0; round < 10; ++round) {
    const pid_t child = fork();
    if (child == 0) _exit(covers_once(kThreads, 200) && on_every_thread([](auto, auto) {}) ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace ingot::runtime
