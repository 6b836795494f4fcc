#include "server/repository/repository.h"

#include <gmock/gmock.h>

#include <set>

#include "server/scheduling/scheduler.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

struct FakeScheduler final : Scheduler {
  ~FakeScheduler() override {
    if (on_destruction) on_destruction();
  }
  void enqueue(Job) override {}
  [[nodiscard]] std::size_t waiting() const override { return 0; }
  [[nodiscard]] bool has_sequences() const override { return !sequences.empty(); }
  [[nodiscard]] bool holds(const SequenceId& id) const override { return sequences.contains(id); }
  void abandon(const SequenceId& id) override {
    if (!busy) sequences.erase(id);
  }
  void drain() override { ++drains; }

  /// As an ensemble with requests on their way.
  bool busy = false;
  std::set<SequenceId> sequences;
  int drains = 0;
  std::function<void()> on_destruction;
};

std::shared_ptr<const Model> model(std::string name, std::int64_t version,
                                   std::set<SequenceId> sequences = {}) {
  auto scheduler = std::make_shared<FakeScheduler>();
  scheduler->sequences = std::move(sequences);
  return std::make_shared<const Model>(
      Model{.name = std::move(name), .version = version, .scheduler = scheduler});
}

FakeScheduler& scheduler_of(const std::shared_ptr<const Model>& model) {
  return static_cast<FakeScheduler&>(*model->scheduler);
}

Repository::SequenceReader step(std::string id, bool start = false) {
  return [step = SequenceStep{std::move(id), start}] { return step; };
}

std::optional<SequenceStep> never_read() {
  ADD_FAILURE() << "the request was searched for a sequence";
  return std::nullopt;
}

TEST(Repository, FindsTheHighestVersionOrTheOneAsked) {
  Repository repository;
  const auto two = model("m", 2), ten = model("m", 10), other = model("a", 1);
  repository.publish("m", {ten, two});
  repository.publish("a", {other});

  EXPECT_EQ(repository.find("m", ""), ten);
  EXPECT_EQ(repository.find("m", "2"), two);
  EXPECT_THAT(repository.versions("m"), ElementsAre(two, ten));
  EXPECT_THAT(repository.all(), ElementsAre(other, two, ten));
  EXPECT_THAT([&] { return repository.find("m", "1"); },
              ThrowsMessage<Error>(HasSubstr("version 1 is not found. It has: 2, 10")));
  EXPECT_THAT([&] { return repository.find("x", "", never_read); },
              ThrowsMessage<Error>(HasSubstr("Request for unknown model: 'x'")));
}

TEST(Repository, PublishingReplacesEveryVersionAndKeepsNoneAlive) {
  Repository repository;
  repository.publish("m", {model("m", 1), model("m", 2)});
  const std::weak_ptr<const Model> old = repository.find("m", "2");
  repository.publish("m", {model("m", 1)});
  EXPECT_TRUE(old.expired());
  EXPECT_EQ(repository.find("m", "", never_read)->version, 1);

  repository.publish("m", {});
  EXPECT_THAT(repository.all(), IsEmpty());
  EXPECT_THROW((void)repository.find("m", ""), Error);
}

TEST(Repository, DestroysAModelOutsideItsLock) {
  Repository repository;
  repository.publish("m", {model("m", 1)});
  std::int64_t seen = 0;
  scheduler_of(repository.find("m", "")).on_destruction = [&] {
    seen = repository.find("m", "")->version;
  };
  repository.publish("m", {model("m", 2)});
  EXPECT_EQ(seen, 2);
}

TEST(Repository, ALiveSequenceKeepsItsModelThroughReloadsAndAnUnload) {
  Repository repository;
  const auto first = model("m", 1, {"a"}), second = model("m", 1, {"b"}), third = model("m", 2);
  for (const auto& version : {first, second, third}) repository.publish("m", {version});

  EXPECT_EQ(repository.find("m", "", step("a")), first);
  EXPECT_EQ(repository.find("m", "1", step("b")), second);
  EXPECT_EQ(repository.find("m", "2", step("a")), third);
  EXPECT_EQ(repository.find("m", "", step("c")), third);
  EXPECT_EQ(repository.find("m", "", [] { return std::nullopt; }), third);

  repository.publish("m", {});
  EXPECT_EQ(repository.find("m", "", step("a")), first);
  EXPECT_THROW((void)repository.find("m", "", step("a", /*start=*/true)), Error);
}

TEST(Repository, ASequenceThatStartsAgainMovesToTheCurrentModel) {
  Repository repository;
  const auto old = model("m", 1, {"a"}), current = model("m", 1);
  repository.publish("m", {old});
  repository.publish("m", {current});
  EXPECT_EQ(repository.find("m", "", step("a", /*start=*/true)), current);
  scheduler_of(current).sequences = {"a"};
  EXPECT_EQ(repository.find("m", "", step("a")), current);
}

TEST(Repository, AStartWaitsBehindTheRequestsThatAReplacedModelStillHas) {
  Repository repository;
  const auto old = model("m", 1, {"a"});
  scheduler_of(old).busy = true;
  repository.publish("m", {old});
  repository.publish("m", {model("m", 1)});
  EXPECT_EQ(repository.find("m", "", step("a", /*start=*/true)), old);
}

TEST(Repository, ASequenceStaysOnAVersionThatIsNoLongerTheHighest) {
  Repository repository;
  const auto one = model("m", 1, {"a"}), two = model("m", 2, {"b"}), three = model("m", 3);
  repository.publish("m", {one});
  repository.publish("m", {model("m", 1), two});
  repository.publish("m", {two, three});
  EXPECT_EQ(repository.find("m", "", step("a")), one);
  EXPECT_EQ(repository.find("m", "1", step("a")), one);
  EXPECT_EQ(repository.find("m", "", step("b")), two);
  EXPECT_EQ(repository.find("m", "", step("b", /*start=*/true)), three);
}

TEST(Repository, TheSameIdOnALowerVersionIsAnotherSequence) {
  Repository repository;
  const auto one = model("m", 1, {"a"}), current = model("m", 2);
  repository.publish("m", {one, model("m", 2)});
  repository.publish("m", {model("m", 1), current});
  EXPECT_EQ(repository.find("m", "", step("a")), current);
  EXPECT_EQ(repository.find("m", "", step("a", /*start=*/true)), current);
  EXPECT_EQ(repository.find("m", "1", step("a")), one);
}

TEST(Repository, ReadsNoSequenceUnlessAReplacedModelHasOne) {
  Repository repository;
  auto pinned = model("m", 1);
  const auto current = model("m", 1, {"a"});
  repository.publish("m", {pinned});
  repository.publish("m", {current});
  EXPECT_EQ(repository.find("m", "", never_read), current);
  pinned.reset();
  EXPECT_EQ(repository.find("m", "", never_read), current);
}

TEST(Repository, DrainsReplacedModelsToo) {
  Repository repository;
  const auto old = model("m", 1), kept = model("m", 2);
  repository.publish("m", {old, kept});
  repository.publish("m", {kept});
  repository.drain();
  EXPECT_EQ(scheduler_of(old).drains, 1);
  EXPECT_EQ(scheduler_of(kept).drains, 1);
}

}  // namespace
}  // namespace ingot::server
