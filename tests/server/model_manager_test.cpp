// What happens during a load, which a backend of the test's own holds still.
#include "server/repository/model_manager.h"

#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <latch>
#include <thread>

#include "server/backends/identity_backend.h"
#include "server/repository/uploaded_folder.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kConfig = R"(backend: "test"
input { name: "INPUT0" data_type: TYPE_FP32 dims: 1 }
output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 1 })";

using Outcome = std::future<std::optional<Error>>;

class Manager : public testing::Test {
 protected:
  void create(ControlMode mode) {
    options.repositories = {folder.path()};
    options.mode = mode;
    options.poll_interval = 1ms;
    options.loader.backends["test"] = [this](const BackendSetup& setup) {
      during_load(++loads);
      return load_identity_backend(setup);
    };
    manager.emplace(options, repository, workers, nullptr);
  }

  Outcome load(std::string name = "m") {
    auto promise = std::make_shared<std::promise<std::optional<Error>>>();
    manager->load(std::move(name), {},
                  [promise](std::optional<Error> error) { promise->set_value(std::move(error)); });
    return promise->get_future();
  }

  void change_files() const { std::ofstream(folder.path() / "m/1/weights", std::ios::app) << 'x'; }

  const UploadedFolder folder{{{"m/config.pbtxt", kConfig}, {"m/1/weights", ""}}};
  ManagerOptions options;
  std::atomic<int> loads = 0;
  std::function<void(int)> during_load = [](int) {};
  std::latch entered{1};
  std::latch released{1};
  Workers workers{1};
  Repository repository;
  std::optional<ModelManager> manager;
};

TEST_F(Manager, AnswersForTheIndexAndReadinessWhileALoadRuns) {
  during_load = [&](int) {
    entered.count_down();
    released.wait();
  };
  create(ControlMode::kExplicit);
  EXPECT_FALSE(manager->all_ready());
  manager->start();
  Outcome outcome = load();
  entered.wait();
  EXPECT_THAT(manager->index(false), ElementsAre(FieldsAre("m", "", "LOADING", "")));
  EXPECT_THAT(manager->index(true), IsEmpty());
  EXPECT_TRUE(manager->all_ready());
  released.count_down();
  EXPECT_FALSE(outcome.get());
  EXPECT_THAT(manager->index(true), ElementsAre(FieldsAre("m", "1", "READY", "")));
}

TEST_F(Manager, BeginsAgainIfTheFilesChangeDuringALoad) {
  during_load = [&](int load) {
    if (load == 1) change_files();
  };
  create(ControlMode::kExplicit);
  manager->start();
  EXPECT_FALSE(load().get());
  EXPECT_EQ(loads, 2);
}

TEST_F(Manager, KeepsTheOldModelIfTheFilesNeverRest) {
  during_load = [&](int load) {
    if (load > 1) change_files();
  };
  options.startup_models = {"m"};
  create(ControlMode::kExplicit);
  manager->start();
  const Models before = repository.all();
  EXPECT_THAT(load().get().value().what(), HasSubstr("failed to load 'm', its files changed"));
  EXPECT_EQ(repository.versions("m"), before);
  EXPECT_TRUE(manager->all_ready());
}

TEST_F(Manager, APollDiscardsALoadDuringWhichTheFilesChanged) {
  Models served_at_third_load;
  during_load = [&](int load) {
    if (load == 2) change_files();
    if (load != 3) return;
    served_at_third_load = repository.all();
    entered.count_down();
  };
  create(ControlMode::kPoll);
  manager->start();
  const Models first = repository.all();
  change_files();
  entered.wait();
  EXPECT_EQ(served_at_third_load, first);
  while (repository.all() == first) std::this_thread::sleep_for(1ms);
}

TEST_F(Manager, BoundsTheWaitingRequestsAndFailsThemWhenItStops) {
  create(ControlMode::kExplicit);
  std::vector<Outcome> waiting(1024);
  for (Outcome& outcome : waiting) outcome = load();
  EXPECT_EQ(waiting.back().wait_for(0s), std::future_status::timeout);
  EXPECT_THAT(load().get().value().what(), HasSubstr("1024 requests"));

  manager->stop();
  waiting.push_back(load());
  for (Outcome& outcome : waiting) {
    EXPECT_STREQ(outcome.get().value().what(), "the server is stopping");
  }
}

TEST_F(Manager, AnInterruptedStartThrowsWhateverTheLoadMadeOfIt) {
  during_load = [](int) { throw Error(Code::kInternal, "the compiler was killed"); };
  options.loader.compile_settings.progress = [&](std::string_view, double) {
    if (loads > 0) throw Error(Code::kCancelled, "interrupted");
  };
  create(ControlMode::kNone);
  EXPECT_THAT([&] { manager->start(); },
              testing::Throws<Error>(testing::Property(&Error::code, Code::kCancelled)));
}

}  // namespace
}  // namespace ingot::server
