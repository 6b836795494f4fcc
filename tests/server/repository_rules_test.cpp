// The parts of the model manager that decide without loading anything.
#include <gmock/gmock.h>

#include <fstream>

#include "server/repository/life_cycle.h"
#include "server/repository/listing.h"
#include "server/repository/poll_plan.h"
#include "server/repository/step_graph.h"
#include "server/repository/uploaded_folder.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::FieldsAre;
using testing::IsEmpty;
using testing::Key;

using Files = std::map<std::string, std::string>;

/// One model "m" in the repository "r".
Look look(const char* digest) { return {.models = {{"m", {{"r/m"}, digest}}}}; }

auto is_plan(const std::set<std::string>& load, const std::set<std::string>& unload,
             const std::set<std::string>& settling) {
  return FieldsAre(load, unload, settling);
}

TEST(PollPlan, LoadsOnceTwoLooksAgree) {
  for (const Snapshots& tried : {Snapshots(), look("old").models}) {
    EXPECT_THAT(plan_poll(tried, {tried}, look("half")), is_plan({}, {}, {"m"}));
    EXPECT_THAT(plan_poll(tried, look("half"), look("whole")), is_plan({}, {}, {"m"}));
    EXPECT_THAT(plan_poll(tried, look("whole"), look("whole")), is_plan({"m"}, {}, {}));
  }
}

TEST(PollPlan, LeavesWhatWasTried) {
  EXPECT_THAT(plan_poll(look("a").models, look("a"), look("a")), is_plan({}, {}, {}));
  EXPECT_THAT(plan_poll(look("a").models, {}, look("a")), is_plan({}, {}, {}));
}

TEST(PollPlan, UnloadsOnlyWhatTwoLooksShowToBeGone) {
  const Snapshots tried = look("a").models;
  const Look blind{.unreadable = {"r"}}, blind_elsewhere{.unreadable = {"other"}};
  EXPECT_THAT(plan_poll(tried, look("a"), {}).unload, IsEmpty());
  EXPECT_THAT(plan_poll(tried, blind, blind).unload, IsEmpty());
  EXPECT_THAT(plan_poll(tried, blind, {}).unload, IsEmpty());
  EXPECT_THAT(plan_poll(tried, {}, {}), is_plan({}, {"m"}, {}));
  EXPECT_THAT(plan_poll(tried, blind_elsewhere, blind_elsewhere).unload, ElementsAre("m"));
}

TEST(StepGraph, OrdersEnsemblesAfterTheirSteps) {
  const StepGraph graph = {{"a", {"x", "z"}}, {"b", {"x"}}, {"z", {"b", "x"}}, {"other", {"y"}}};
  EXPECT_THAT(ensembles_above(graph, "x"), ElementsAre("b", "z", "a"));
  EXPECT_THAT(ensembles_above(graph, "a"), IsEmpty());
}

TEST(StepGraph, TakesOnlyTheStepsThatNothingElseNeeds) {
  const StepGraph graph = {
      {"top", {"leaf", "inner", "shared", "kept"}}, {"inner", {"leaf"}}, {"other", {"shared"}}};
  EXPECT_THAT(with_unshared_steps(graph, "top", {"kept"}), ElementsAre("inner", "leaf", "top"));
  EXPECT_THAT(with_unshared_steps(graph, "top", {"kept", "inner"}), ElementsAre("top"));
}

TEST(LifeCycle, RefusesEventsOutOfOrder) {
  EXPECT_EQ(next_phase(Phase::kReady, Event::kSucceed), std::nullopt);
  EXPECT_EQ(next_phase(Phase::kReloading, Event::kUnload), std::nullopt);
  EXPECT_THROW(LifeCycles().record("m", Event::kSucceed), Error);
}

TEST(LifeCycle, ShowsEachPhaseInTritonsWords) {
  const Listing listing{.folders = {{"m", {"r/m"}}}};
  LifeCycles cycles;
  const auto expect = [&](const char* version, const char* state, const char* reason) {
    EXPECT_THAT(cycles.lines(listing), ElementsAre(FieldsAre("m", version, state, reason)));
  };
  Models versions = {std::make_shared<const Model>(Model{.version = 7})};
  expect("", "", "");
  cycles.record("m", Event::kBeginLoad);
  expect("", "LOADING", "");
  cycles.record("m", Event::kSucceed, "", versions);
  cycles.record("m", Event::kBeginLoad);
  expect("7", "READY", "");
  cycles.record("m", Event::kFail, "broken");
  expect("7", "READY", "broken");
  cycles.record("m", Event::kUnload, "unloaded");
  expect("7", "UNLOADING", "unloaded");
  versions.clear();
  expect("7", "UNAVAILABLE", "unloaded");

  EXPECT_THAT(cycles.lines({}), IsEmpty());
  cycles.forget_departed({});
  expect("", "", "");
}

TEST(LifeCycle, MissesOnlyTheModelsThatShouldBeServed) {
  LifeCycles cycles;
  cycles.record("m", Event::kFail);
  EXPECT_TRUE(cycles.all_required_are_served());
  cycles.require("m");
  cycles.record("m", Event::kBeginLoad);
  EXPECT_FALSE(cycles.all_required_are_served());
  cycles.record("m", Event::kSucceed);
  EXPECT_TRUE(cycles.all_required_are_served());
  cycles.record("m", Event::kLoseStep);
  EXPECT_FALSE(cycles.all_required_are_served());
  cycles.record("m", Event::kUnload);
  EXPECT_TRUE(cycles.all_required_are_served());
}

TEST(Upload, RefusesNamesAndPathsThatLeaveTheFolder) {
  for (const std::string& text :
       {""s, "."s, ".."s, "../x"s, "a/../../x"s, "/x"s, "a\0b"s, "a/"s, std::string(256, 'x')}) {
    EXPECT_THROW(check_model_name(text), Error) << text;
    EXPECT_THROW(check_file_path(text), Error) << text;
  }
  EXPECT_THROW(check_model_name("a/b"), Error);
  EXPECT_THROW(check_model_name(".hidden"), Error);
  EXPECT_NO_THROW(check_model_name("café v1..2"));
  EXPECT_NO_THROW(check_file_path("1/..data/model.onnx"));
}

TEST(Upload, IsPrivateAndGoesWithItsOwner) {
  fs::path path;
  {
    const UploadedFolder folder(Files{{"1/a", "x\0y"s}});
    path = folder.path();
    EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
    EXPECT_EQ(fs::file_size(path / "1/a"), 3);
  }
  EXPECT_FALSE(fs::exists(path));
}

class OnDisk : public testing::Test {
 protected:
  [[nodiscard]] Listing list() const { return list_models(std::vector{root / "r"}); }
  [[nodiscard]] Snapshot snapshot() const { return take_snapshot(list(), "m"); }

  const UploadedFolder folder{Files{{"r/m/1/model", "aaaa"},
                                    {"r/other/1/model", ""},
                                    {"r/.git/HEAD", ""},
                                    {"r/lost+found/x", ""},
                                    {"r/README", ""},
                                    {"store/1/model", "bbbb"}}};
  const fs::path root = folder.path();
};

TEST_F(OnDisk, AListingHoldsFoldersAndLinksToThem) {
  fs::create_symlink("../store", root / "r/linked");
  fs::create_symlink("nowhere", root / "r/dangling");
  fs::create_symlink("loop", root / "r/loop");
  EXPECT_THAT(list().folders, ElementsAre(Key("linked"), Key("m"), Key("other")));
  EXPECT_THAT(list().unreadable, IsEmpty());
  fs::rename(root / "r", root / "away");
  EXPECT_THAT(list().unreadable, ElementsAre(Key(root / "r")));
}

TEST_F(OnDisk, ASnapshotSeesAReplacementOfTheSameSizeAndAge) {
  const Snapshot before = snapshot();
  EXPECT_EQ(snapshot(), before);
  fs::last_write_time(root / "store/1/model", fs::last_write_time(root / "r/m/1/model"));
  fs::rename(root / "store/1/model", root / "r/m/1/model");
  EXPECT_NE(snapshot(), before);
}

TEST_F(OnDisk, ASnapshotFollowsLinksButNotUpwardsOrInCircles) {
  fs::create_symlink("../../store/1", root / "r/m/2");
  fs::create_symlink("..", root / "r/m/up");
  fs::create_symlink(".", root / "r/m/here");
  const Snapshot before = snapshot();
  std::ofstream(root / "r/other/1/model") << "changed";
  EXPECT_EQ(snapshot(), before);
  std::ofstream(root / "store/1/model") << "changed";
  EXPECT_NE(snapshot(), before);
}

}  // namespace
}  // namespace ingot::server
