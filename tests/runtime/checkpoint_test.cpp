#include "ingot/checkpoint.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "fake_training.h"

namespace ingot::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <typename T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// A checkpoint for one stage, written from the layout of version 1 and with its tensors in another
/// order than a trainer's.
struct HandMade {
  HandMade() {
    add("count", INGOT_STATE_OPTIMIZER, 1, 15);
    add("w0", INGOT_STATE_WEIGHT, kWeightLength, 4);
    add("mean", INGOT_STATE_STATISTIC, 1, 0.5);
  }

  void add(const std::string& name, std::uint32_t kind, std::int64_t length, float value) {
    std::string own;
    for (std::int64_t i = 0; i < length; ++i) own += bytes_of(value);
    records.push_back({static_cast<std::uint32_t>(strings.size()),
                       kind,
                       INGOT_FLOAT32,
                       1,
                       {length},
                       checksum_of(own)});
    strings += name + '\0';
    elements += own;
  }

  [[nodiscard]] std::string bytes() const {
    std::string rest;
    for (const ingot_checkpoint_tensor& record : records) rest += bytes_of(record);
    ingot_checkpoint_header whole = header;
    whole.tensor_count = records.size();
    whole.strings_size = strings.size();
    whole.checksum = checksum_of(bytes_of(whole) + rest + strings);
    return bytes_of(whole) + rest + strings + elements;
  }

  ingot_checkpoint_header header = {"INGOTCK", 1, 0, 0, 0, 5, 0.5, 99, 40};
  std::vector<ingot_checkpoint_tensor> records;
  std::string strings = std::string("identity") + '\0';
  std::string elements;
};

class Checkpoint : public testing::Test {
 protected:
  ~Checkpoint() override { std::filesystem::remove(path); }

  std::string load(const std::string& bytes) {
    std::ofstream(path) << bytes;
    return training.load(path);
  }

  const std::string path = testing::TempDir() + "checkpoint" + std::to_string(getpid());
  FakeTraining training{1, 2};
};

TEST_F(Checkpoint, ResumesExactly) {
  FakeTraining first(3, 4, {sizeof(ingot_trainer_options), 0.001, 123});
  ASSERT_EQ(first.step(), "");
  ASSERT_EQ(first.save(path), "");
  FakeTraining second(3, 4);
  ASSERT_EQ(second.load(path), "");
  ASSERT_EQ(first.step() + second.step(), "");
  EXPECT_EQ(second.state(), first.state());
  EXPECT_EQ(ingot_trainer_steps(second.trainer), 2);
  EXPECT_THAT(second.random(0), ElementsAre(123, 4));
}

TEST_F(Checkpoint, OfVersionOneIsReadByName) {
  ASSERT_EQ(load(HandMade().bytes()), "");
  EXPECT_THAT(training.state(), ElementsAre(4, 0.5, 15));
  EXPECT_EQ(ingot_trainer_learning_rate(training.trainer), 0.5);
  ASSERT_EQ(training.step(), "");
  EXPECT_EQ(ingot_trainer_steps(training.trainer), 6);
  EXPECT_THAT(training.random(1), ElementsAre(99, 41));
}

TEST_F(Checkpoint, IsRefusedByName) {
  const std::pair<void (*)(HandMade&), const char*> faults[] = {
      {[](HandMade& file) { file.strings[0] = 'I'; }, "another model: only the names and shapes"},
      {[](HandMade& file) { file.records.pop_back(); }, "another model: it lacks 'mean'"},
      {[](HandMade& file) { file.records[0].kind = INGOT_STATE_WEIGHT; }, "it lacks 'count'"},
      {[](HandMade& file) { file.add("w1", INGOT_STATE_WEIGHT, 1, 0); }, "it also has 'w1'"},
      {[](HandMade& file) { file.records[2].dims[0] = 2; }, "'mean' is float32[2], not float32[1]"},
      {[](HandMade& file) { file.records[2].dtype = INGOT_INT32; }, "'mean' is int32[1], not"},
      {[](HandMade& file) { file.header.format_version = INGOT_CHECKPOINT_VERSION + 1; }, "newer"},
      {[](HandMade& file) { file.header.magic[0] = 'P'; }, "not an Ingot checkpoint"},
      {[](HandMade& file) { file.elements.back() ^= 1; }, "the checksum of 'mean' does not match"},
      {[](HandMade& file) { file.elements += '\0'; }, "goes on after its last tensor"},
      {[](HandMade& file) { file.header.format_version = 0; }, "malformed"},
      {[](HandMade& file) { file.header.identity = 1000; }, "malformed"},
      {[](HandMade& file) { file.header.steps = -1; }, "malformed"},
      {[](HandMade& file) { file.header.learning_rate = -1; }, "malformed"},
      {[](HandMade& file) { file.strings.pop_back(); }, "malformed"},
      {[](HandMade& file) { file.records[0].name = 1000; }, "malformed"},
      {[](HandMade& file) { file.records[0].rank = 17; }, "malformed"},
      {[](HandMade& file) { file.records[0].dtype = 1000; }, "malformed"},
  };
  const std::string before = training.snapshot();
  for (const auto& [fault, message] : faults) {
    HandMade file;
    fault(file);
    EXPECT_THAT(load(file.bytes()), HasSubstr(message));
    EXPECT_TRUE(training.snapshot() == before) << message;
  }
  EXPECT_THAT(load(training.file.bytes()), HasSubstr("not an Ingot checkpoint"));
}

TEST_F(Checkpoint, IsRefusedIfCutOrChangedAnywhere) {
  const std::string before = training.snapshot();
  const std::string good = HandMade().bytes();
  for (std::size_t i = 0; i < good.size(); i += i < 600 || i + 1000 > good.size() ? 1 : 997) {
    EXPECT_THAT(load(good.substr(0, i)), HasSubstr("truncated")) << i;
    std::string changed = good;
    changed[i] ^= 0x40;
    EXPECT_NE(load(changed), "") << i;
  }
  EXPECT_TRUE(training.snapshot() == before);
}

TEST_F(Checkpoint, NamesABadPath) {
  EXPECT_THAT(training.load(path), HasSubstr("cannot open"));
  EXPECT_EQ(training.status, INGOT_NOT_FOUND);
  EXPECT_THAT(training.load("/"), HasSubstr("not a regular file"));
  EXPECT_THAT(training.save(path + "/below"), HasSubstr("cannot write"));
}

}  // namespace
}  // namespace ingot::runtime
