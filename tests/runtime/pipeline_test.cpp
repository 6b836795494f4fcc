#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "fake_training.h"

namespace ingot::runtime {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

template <typename Condition>
bool eventually(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

/// What each stage does in the steps of a training.
struct Diary {
  struct Stage {
    std::string passes;
    std::set<pid_t> threads;
    std::set<const void*> stashes;
  };

  explicit Diary(FakeTraining& training) {
    training.hook = [this](const Visit& visit) {
      if (visit.program == "update") return;
      const std::scoped_lock lock(mutex);
      Stage& stage = stages[visit.stage];
      stage.passes += visit.program[0] + std::to_string(visit.micro_batch) + " ";
      stage.threads.insert(gettid());
      stage.stashes.insert(visit.kept);
    };
  }

  std::mutex mutex;
  std::map<std::size_t, Stage> stages;
};

TEST(Pipeline, TakesOneForwardThenOneBackward) {
  FakeTraining training(3, 5);
  Diary diary(training);
  ASSERT_EQ(training.step(), "");
  EXPECT_EQ(diary.stages[0].passes, "f0 f1 f2 b0 f3 b1 f4 b2 b3 b4 ");
  EXPECT_EQ(diary.stages[1].passes, "f0 f1 b0 f2 b1 f3 b2 f4 b3 b4 ");
  EXPECT_EQ(diary.stages[2].passes, "b0 b1 b2 b3 b4 ");
}

TEST(Pipeline, KeepsItsThreadsAndStashesUntilItEnds) {
  std::set<pid_t> threads;
  {
    FakeTraining training(4, 9);
    std::ranges::fill(training.x, std::vector{0.001F});
    Diary diary(training);
    for (int step = 0; step < 3; ++step) ASSERT_EQ(training.step(), "");
    for (const auto& [index, stage] : diary.stages) {
      ASSERT_THAT(stage.threads, SizeIs(1));
      threads.insert(*stage.threads.begin());
      // Null, from the passes that read none, is one of them.
      EXPECT_THAT(stage.stashes, SizeIs(index == 3 ? 1 : 1 + 4 - index));
    }
  }
  EXPECT_EQ(threads.erase(gettid()), 1);
  EXPECT_THAT(threads, SizeIs(3));
  for (const pid_t thread : threads) {
    EXPECT_TRUE(eventually(
        [&] { return !std::filesystem::exists("/proc/self/task/" + std::to_string(thread)); }));
  }
}

TEST(Pipeline, RunsInTurnWithOneThreadOrWhenAsked) {
  for (const int asked : {0, 1}) {
    FakeTraining training(2, 3, {sizeof(ingot_trainer_options), 0.25, 7, asked});
    training.options.threads = asked == 1 ? 0 : 1;
    Diary diary(training);
    ASSERT_EQ(training.step(), "");
    EXPECT_EQ(diary.stages[0].passes, "f0 b0 f1 b1 f2 b2 ");
    EXPECT_THAT(diary.stages[1].threads, ElementsAre(gettid()));
  }
}

TEST(Pipeline, RunsStagesAtOnce) {
  FakeTraining training(3, 4);
  std::atomic<std::size_t> arrived = 0;
  training.hook = [&](const Visit& visit) {
    const bool first_visit = visit.program != "update" && visit.kept == nullptr;
    if (!first_visit || visit.stage + visit.micro_batch != 2) return;
    ++arrived;
    EXPECT_TRUE(eventually([&] { return arrived == 3; }));
  };
  ASSERT_EQ(training.step(), "");
  EXPECT_EQ(arrived, 3);
}

TEST(Pipeline, KeepsToTheLimitOfThreadsAndGivesTheUpdateAll) {
  for (const auto [stages, factor, threads] : {std::array{5, 8, 2}, {3, 8, 4}, {5, 2, 4}}) {
    FakeTraining training(stages, factor);
    training.options.threads = threads;
    std::atomic<std::intptr_t> busy = 0;
    training.hook = [&, limit = threads](const Visit& visit) {
      EXPECT_LE(busy += visit.call->workers, limit);
      EXPECT_TRUE(visit.program != "update" || visit.call->workers == limit);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      busy -= visit.call->workers;
    };
    ASSERT_EQ(training.step(), "");
  }
}

TEST(Pipeline, ReportsTheFirstMicroBatchToFailAndNotTheFirstFailure) {
  FakeTraining training(3, 4);
  std::atomic<bool> later_one_failed = false;
  training.hook = [&](const Visit& visit) {
    if (visit.program == "forward0" && visit.micro_batch == 2) {
      visit.call->fail(visit.call, INGOT_INTERNAL, "later", nullptr);
      later_one_failed = true;
    } else if (visit.program == "backward1") {
      EXPECT_TRUE(eventually([&] { return later_one_failed.load(); }));
      if (visit.micro_batch == 1) visit.call->fail(visit.call, INGOT_INTERNAL, "earlier", nullptr);
    }
  };
  EXPECT_EQ(training.step(), "micro-batch 2: earlier");
}

TEST(Pipeline, StagesFollowTheCallersRoundingAndBlockSignals) {
  FakeTraining training(3, 2);
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    training.hook = [&, caller = gettid()](const Visit&) {
      const volatile float tiny = 1e-20F;
      EXPECT_EQ(1 + tiny > 1, mode == FE_UPWARD);
      sigset_t blocked;
      pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
      EXPECT_EQ(sigismember(&blocked, SIGINT), gettid() != caller);
    };
    EXPECT_EQ(training.step(), "");
  }
}

TEST(Pipeline, GoesOnInAChildAfterFork) {
  FakeTraining alone(3, 4);
  ASSERT_EQ(alone.step() + alone.step(), "");
  std::optional<FakeTraining> training(std::in_place, 3, 4);
  ASSERT_EQ(training->step(), "");
  for (const bool steps : {true, false}) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool good = !steps || (training->step().empty() && training->state() == alone.state());
      training.reset();
      _exit(good ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

/// Calls `mark` with each mark of the training's steps.
struct Watcher {
  Watcher(FakeTraining& training, std::function<void(std::intptr_t, std::intptr_t)> function)
      : mark(std::move(function)) {
    training.options.profiler = &profiler;
  }

  std::function<void(std::intptr_t, std::intptr_t)> mark;
  pid_t caller = gettid();
  ingot_profiler profiler = {[](void* context, std::intptr_t kernel, std::intptr_t finished) {
                               EXPECT_EQ(gettid(), static_cast<Watcher*>(context)->caller);
                               static_cast<Watcher*>(context)->mark(kernel, finished);
                             },
                             this};
};

TEST(Pipeline, ShowsAProfilerTheCallersKernels) {
  for (const int in_turn : {0, 1}) {
    FakeTraining training(2, 2, {sizeof(ingot_trainer_options), 0.25, 7, in_turn});
    std::string marks;
    const Watcher watcher(training, [&](std::intptr_t kernel, std::intptr_t finished) {
      if (kernel == INGOT_WAITING_FOR_STAGE) return;
      marks += finished != 0 ? ")" : "(" + std::to_string(kernel);
    });
    ASSERT_EQ(training.step(), "");
    EXPECT_EQ(marks, in_turn != 0 ? "(-1(1)(2)(3)(1)(2)(3)(4))" : "(-1(1)(1)(3)(3)(4))");
  }
}

TEST(Pipeline, LetsAProfilerCancelWhileAnotherStageIsBusy) {
  FakeTraining training(2, 4);
  const std::string before = training.snapshot();
  std::atomic<std::int32_t> cancel = 0;
  training.options.cancel = reinterpret_cast<const std::int32_t*>(&cancel);
  int waits = 0;
  const Watcher watcher(training, [&](std::intptr_t kernel, std::intptr_t) {
    if (kernel == INGOT_WAITING_FOR_STAGE && ++waits == 3) cancel = 1;
  });
  training.hook = [&](const Visit& visit) {
    EXPECT_TRUE(visit.stage != 1 || eventually([&] { return cancel != 0; }));
  };
  EXPECT_EQ(training.step(), "the call was cancelled");
  EXPECT_EQ(training.status, INGOT_CANCELLED);
  EXPECT_TRUE(training.snapshot() == before);
}

}  // namespace
}  // namespace ingot::runtime
