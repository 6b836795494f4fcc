#include <gmock/gmock.h>
#include <sys/socket.h>

#include <cmath>
#include <cstring>

#include "server/backends/python/frame_reader.h"
#include "server/backends/python/frame_writer.h"
#include "server/backends/python/live_sequences.h"
#include "server/backends/python/message.h"
#include "server/backends/python/peer.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Frame numbered(std::uint64_t number, std::size_t payload_size = 0) {
  Frame frame = Frame::reply(number);
  frame.add_payload(std::vector(payload_size, static_cast<std::byte>(number)));
  return frame;
}

class FramesTest : public testing::Test {
 protected:
  /// The next frame, flushing as the server would.
  ReceivedFrame receive() {
    while (true) {
      if (const auto frame = reader.next()) return *frame;
      if (!poller.wait_until(Clock::now()).empty()) writer.flush();
      if (!reader.read(ends.second.descriptor())) throw Error(Code::kInternal, "closed");
    }
  }

  std::pair<File, File> ends = socket_pair();
  Poller poller;
  std::vector<std::string> failures;
  FrameWriter writer{std::move(ends.first), poller,
                     [this](std::string cause) { failures.push_back(std::move(cause)); }, 4 << 20};
  FrameReader reader;
};

TEST_F(FramesTest, KeepsTextAsTextAndAlignsThePayload) {
  Frame frame("execute");
  frame.parameters({{"", true}, {"a\":", std::string("[\n")}, {"n", std::int64_t{-3}}});
  EXPECT_EQ(frame.add_payload(std::as_bytes(std::span("abc", 3))), 0);
  EXPECT_EQ(frame.add_payload(std::as_bytes(std::span("d", 1))), 16);
  writer.send(frame);

  const ReceivedFrame received = receive();
  EXPECT_THAT(
      std::string(received.json),
      testing::StartsWith(R"({"type":"execute","parameters":{"":true,"a\":":"[\n","n":-3}})"));
  EXPECT_EQ((sizeof(FrameHeader) + received.json.size()) % 16, 0);
  ASSERT_EQ(received.payload.size(), 17);
  EXPECT_EQ(received.payload[16], std::byte{'d'});
}

TEST_F(FramesTest, WhatTheSocketCannotTakeWaitsInOrder) {
  for (std::uint64_t number = 1; number <= 30; ++number) writer.send(numbered(number, 100'000));
  for (std::uint64_t number = 1; number <= 30; ++number) {
    const ReceivedFrame frame = receive();
    EXPECT_EQ(parse_message(frame.json).query, number);
    EXPECT_EQ(std::ranges::count(frame.payload, static_cast<std::byte>(number)), 100'000);
  }
  EXPECT_THAT(failures, ElementsAre());
  EXPECT_TRUE(poller.wait_until(Clock::now()).empty());
}

TEST_F(FramesTest, GivesUpOnAWorkerThatDoesNotRead) {
  for (std::uint64_t number = 1; number <= 100; ++number) writer.send(numbered(number, 1 << 20));
  EXPECT_THAT(failures, ElementsAre(HasSubstr("unread")));
}

TEST_F(FramesTest, AWorkerThatHasGoneIsNoFailureOfTheWriter) {
  shutdown(ends.second.descriptor(), SHUT_RDWR);
  writer.send(numbered(1));
  EXPECT_THAT(failures, ElementsAre());
}

TEST_F(FramesTest, AnnouncesASegmentOnceAndThenItsEnd) {
  auto segment = std::make_shared<const Segment>(4096);
  const std::string id = std::to_string(segment->id());
  for (int i = 0; i < 2; ++i) {
    Frame frame("execute");
    frame.add_loan({.number = 1, .segment = segment});
    writer.send(std::move(frame));
  }
  segment.reset();
  writer.send(Frame("finalize"));
  EXPECT_THAT(receive().json, HasSubstr(R"("segments":[{"id":)" + id + R"(,"size":4096}])"));
  EXPECT_THAT(receive().json, Not(HasSubstr("segments")));
  EXPECT_THAT(receive().json, HasSubstr(R"("forget":[)" + id + "]"));
}

TEST(FrameReaderTest, WaitsForAWholeFrameAndRefusesAHugeOne) {
  auto [worker, server] = socket_pair();
  FrameReader reader;
  const std::string bytes = numbered(7, 5).bytes();
  for (const char byte : bytes) {
    EXPECT_FALSE(reader.next());
    worker.write(std::as_bytes(std::span(&byte, 1)));
    ASSERT_TRUE(reader.read(server.descriptor()));
  }
  EXPECT_EQ(reader.next().value().payload.size(), 5);

  const FrameHeader huge{.json_size = 8, .payload_size = UINT32_MAX};
  worker.write(std::as_bytes(std::span(&huge, 1)));
  ASSERT_TRUE(reader.read(server.descriptor()));
  EXPECT_THAT([&] { reader.next(); }, ThrowsMessage<Error>(HasSubstr("too large")));
}

TEST(MessageTest, ReadsResponsesWithinDone) {
  const Message done = parse_message(R"({"responses": [
      {"key": 4, "parameters": {"a": -1, "b": "x"}, "outputs": [
          {"name": "y", "datatype": "BF16", "shape": [2, 0], "size": 0}]},
      {"key": 5, "error": {"code": "not_found", "message": "no"}, "final": true}],
      "type": "done", "release": [9]}  )");
  EXPECT_EQ(done.type, "done");
  EXPECT_THAT(done.release, ElementsAre(9));
  EXPECT_EQ(done.responses.at(0).parameters.at("a"), Parameter(std::int64_t{-1}));
  EXPECT_EQ(done.responses[0].outputs.at(0).dtype, DType::kBFloat16);
  EXPECT_THAT(done.responses[0].outputs[0].shape, ElementsAre(2, 0));
  EXPECT_EQ(done.responses.at(1).error.value().code(), Code::kNotFound);
}

TEST(MessageTest, TakesAConfigurationAsAnObjectOrAsText) {
  EXPECT_EQ(parse_message(R"({"config":{"a":[{}]},"key":1})").config, R"({"a":[{}]})");
  EXPECT_EQ(parse_message(R"({"config":"{\"a\":1}"})").config, R"({"a":1})");
  EXPECT_TRUE(std::isinf(parse_message(R"({"value":Infinity})").value));
}

TEST(MessageTest, RefusesWhatItDoesNotUnderstand) {
  std::string deep;
  for (int i = 0; i < 10'000; ++i) deep += R"({"responses":[)";
  for (int i = 0; i < 10'000; ++i) deep += "]}";
  for (const std::string& json : std::vector<std::string>{
           "", "[]", R"({"key":)", R"({"key":-1})", R"({"key":"1"})", R"({"colour":1})",
           R"({"inputs":[{"datatype":"FP8"}]})", R"({"error":{"code":"odd"}})", deep}) {
    EXPECT_THROW(parse_message(json), Error) << json.substr(0, 40);
  }
}

TEST(LiveSequencesTest, ForgetsOnlySequencesThatAreOver) {
  struct HoldsTheFirst final : Scheduler {
    void enqueue(Job) override {}
    [[nodiscard]] std::size_t waiting() const override { return 0; }
    [[nodiscard]] bool holds(const SequenceId& id) const override { return id == SequenceId(1U); }
  } scheduler;
  LiveSequences sequences;
  EXPECT_FALSE(sequences.admit({.id = 1U}, scheduler));
  for (std::uint64_t id = 1; id <= 20'000; ++id) {
    ASSERT_TRUE(sequences.admit({.id = id, .start = true}, scheduler));
    // Its last step was queued, and so it was closed, before others started.
    ASSERT_TRUE(id <= 100 || sequences.admit({.id = id - 100, .end = true}, scheduler));
  }
  EXPECT_TRUE(sequences.admit({.id = 1U}, scheduler));
  EXPECT_FALSE(sequences.admit({.id = 2U}, scheduler));
}

}  // namespace
}  // namespace ingot::server
