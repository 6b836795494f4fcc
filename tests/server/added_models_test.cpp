// Models and repositories that a program adds, and loads that a hosted model asks for.
#include "hosted_fixture.h"
#include "server/config/text.h"
#include "server/repository/uploaded_folder.h"
#include "server/scheduling/load_waits.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

constexpr const char* kIdentity = R"(backend: "identity"
input { name: "INPUT0" data_type: TYPE_INT32 dims: 1 }
output { name: "OUTPUT0" data_type: TYPE_INT32 dims: 1 })";
constexpr const char* kEnsemble = R"(platform: "ensemble"
input { name: "x" data_type: TYPE_INT32 dims: 1 }
output { name: "y" data_type: TYPE_INT32 dims: 1 }
ensemble_scheduling { step { model_name: "m" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } })";
constexpr const char* kWarmUp = R"("model_warmup": [{"batch_size": 1, "inputs":
    {"x": {"data_type": "TYPE_INT32", "dims": [1], "zero_data": true}}}])";

class Added : public Hosted {
 protected:
  static std::shared_ptr<Script> answering(std::int32_t y) {
    auto made = std::make_shared<Script>();
    made->run = [y](const Hosting&, Job& job) { job.respond({.outputs = {number(y)}}); };
    return made;
  }

  std::vector<std::string> index() {
    std::vector<std::string> lines;
    for (const ModelStatus& line : server().manager().index(false)) {
      lines.push_back(fmt::format("{} {} {}", line.name, line.version, line.state));
    }
    return lines;
  }

  const UploadedFolder plain{{{"plain/config.pbtxt", kIdentity}, {"plain/1/nothing", ""}}};
  const UploadedFolder ensemble{{{"all/config.pbtxt", kEnsemble}, {"all/1/nothing", ""}}};
};

TEST_F(Added, VersionsStandSideBySideAndNoneIsReplaced) {
  add("", "m", 2, answering(20));
  server().manager().start();
  add("", "m", 1, answering(10));
  EXPECT_THAT([&] { add("", "m", 2); }, ThrowsMessage<Error>(HasSubstr("has a version 2 already")));
  EXPECT_EQ(get(ask()), "20");
  EXPECT_EQ(get(ask({.version = "1"})), "10");
  EXPECT_THAT(index(), ElementsAre("m 1 READY", "m 2 READY"));
}

TEST_F(Added, ManyThreadsAddAtOnce) {
  server().manager().start();
  std::vector<std::future<void>> adds(8);
  for (std::int32_t version = 1; auto& each : adds) {
    each = std::async(std::launch::async, [=, this] { add("", "m", version, answering(version)); });
    ++version;
  }
  for (auto& each : adds) each.get();
  for (int version = 1; version <= 8; ++version) {
    EXPECT_EQ(get(ask({.version = std::to_string(version)})), std::to_string(version));
  }
}

TEST_F(Added, AFaultyOneChangesNothing) {
  options.models.repositories = {plain.path()};
  EXPECT_THAT([&] { add("", "plain"); }, ThrowsMessage<Error>(HasSubstr("two models are named")));
  EXPECT_THROW(add("", "a/b"), Error);
  EXPECT_THAT([&] { add("", "m", -1); }, ThrowsMessage<Error>(HasSubstr("cannot be negative")));
  EXPECT_THAT([&] { add(R"("name": "n")"); }, ThrowsMessage<Error>(HasSubstr("is added as 'm'")));
  EXPECT_THAT([&] { add(R"("instance_group": [{"count": 2000}])"); },
              ThrowsMessage<Error>(HasSubstr("at most 1024")));
  EXPECT_THAT(index(), ElementsAre("plain  "));
}

TEST_F(Added, AnEnsembleWaitsForItsStepAndFollowsItsHighestVersion) {
  server().manager().add_repository(ensemble.path());
  server().manager().start();
  EXPECT_FALSE(server().service().ready());
  add("", "m", 1, answering(10));
  EXPECT_TRUE(server().service().ready());
  EXPECT_EQ(get(ask({.model = "all"})), "10");
  add("", "m", 2, answering(20));
  EXPECT_EQ(get(ask({.model = "all"})), "20");
}

TEST_F(Added, ARepositoryAfterTheStartLoadsWholeOrNotAtAll) {
  const UploadedFolder both{{{"a/config.pbtxt", kIdentity},
                             {"a/1/nothing", ""},
                             {"b/config.pbtxt", kEnsemble},
                             {"b/1/nothing", ""}}};
  ModelManager& manager = server().manager();
  manager.start();
  EXPECT_THAT([&] { manager.add_repository(both.path()); },
              ThrowsMessage<Error>(HasSubstr("failed to load 'b', it needs the model 'm'")));
  EXPECT_THAT(index(), IsEmpty());
  EXPECT_TRUE(server().service().ready());

  add();
  manager.add_repository(both.path());
  manager.add_repository(both.path() / ".");
  EXPECT_THAT(index(), ElementsAre("a 1 READY", "b 1 READY", "m 1 READY"));

  add("", "plain");
  EXPECT_THAT([&] { manager.add_repository(plain.path()); },
              ThrowsMessage<Error>(HasSubstr("two models are named 'plain'")));
  EXPECT_THAT([&] { manager.add_repository(plain.path() / "absent"); },
              ThrowsMessage<Error>(HasSubstr("cannot read the model repository")));
}

TEST_F(Added, TheConfigurationsTextLoadsAsTheSameModel) {
  const UploadedFolder given{
      {{"plain/config.pbtxt",
        std::string(kIdentity) + R"( parameters { key: "k" value { string_value: "é\"\n" } })"},
       {"plain/1/nothing", ""}}};
  const auto load = [&](const UploadedFolder& folder) {
    Server own({.threads = 1, .models = {.repositories = {folder.path()}}});
    own.manager().start();
    return *own.repository().find("plain", "");
  };
  const Model first = load(given);
  const std::string text = config_to_text(first.config_json);
  EXPECT_THAT(text, HasSubstr("data_type: TYPE_INT32"));
  const UploadedFolder printed{{{"plain/config.pbtxt", text}, {"plain/1/nothing", ""}}};
  EXPECT_EQ(load(printed).config_json, first.config_json);
}

class NestedLoads : public Added {
 protected:
  NestedLoads() {
    options.models.repositories = {plain.path()};
    options.models.mode = ControlMode::kExplicit;
    server().manager().start();
  }

  /// Waits for it, and returns its error or "done".
  std::string order(const std::string& name, bool load = true) {
    const auto promise = std::make_shared<std::promise<std::string>>();
    std::future<std::string> future = promise->get_future();
    const auto done = [promise](const std::optional<Error>& error) {
      promise->set_value(error ? error->what() : "done");
    };
    ModelManager& manager = server().manager();
    const AskingModel asking(nullptr);
    load ? manager.load(name, {}, done) : manager.unload(name, false, done);
    return get(std::move(future));
  }
};

TEST_F(NestedLoads, ABackendLoadsAndUnloadsOthersAsItLoadsButNotItself) {
  script->load = [&](const Hosting&) {
    EXPECT_EQ(order("plain"), "done");
    EXPECT_TRUE(server().service().model_ready("plain", ""));
    EXPECT_EQ(order("plain", false), "done");
    EXPECT_FALSE(server().service().model_ready("plain", ""));
    EXPECT_THAT(order("m"), HasSubstr("from within its own load: m -> m"));
    EXPECT_THAT(order("m", false), HasSubstr("from within its own load"));
  };
  add();
  EXPECT_THAT(index(), ElementsAre("m 1 READY", "plain 1 UNAVAILABLE"));
}

TEST_F(NestedLoads, SoDoesItsWarmUp) {
  script->run = [&, run = script->run](const Hosting& hosting, Job& job) {
    EXPECT_EQ(order("plain"), "done");
    EXPECT_THAT(order("m"), HasSubstr("from within its own load"));
    EXPECT_THAT([&] { add("", "other"); }, ThrowsMessage<Error>(HasSubstr("during its warm-up")));
    run(hosting, job);
  };
  add(kWarmUp);
  EXPECT_THAT(index(), ElementsAre("m 1 READY", "plain 1 READY"));
}

TEST_F(NestedLoads, SoDoesAModelThatAWarmUpCalls) {
  script->run = [&, run = script->run](const Hosting& hosting, Job& job) {
    EXPECT_EQ(order("plain"), "done");
    run(hosting, job);
  };
  add();
  const auto caller = std::make_shared<Script>();
  caller->run = [&](const Hosting&, Job& job) {
    EXPECT_EQ(get(ask()), "0");
    job.respond({});
  };
  add(kWarmUp, "caller", 1, caller);
  EXPECT_THAT(index(), ElementsAre("caller 1 READY", "m 1 READY", "plain 1 READY"));
}

}  // namespace
}  // namespace ingot::server
