#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "server/backends/python/arena.h"
#include "server/backends/python/loans.h"

namespace ingot::server {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::size_t kMegabyte = 1 << 20;

std::size_t resident_bytes(const Segment& segment) {
  struct stat status{};
  fstat(segment.descriptor(), &status);
  return static_cast<std::size_t>(status.st_blocks) * 512;
}

void fill(const Block& block, int value) {
  std::fill_n(block.data(), block.size, static_cast<std::byte>(value));
}

bool holds_only(const Block& block, int value) {
  return block.data()[0] == static_cast<std::byte>(value) &&
         std::equal(block.data(), block.data() + block.size - 1, block.data() + 1);
}

TEST(ArenaTest, UsesTheSamePagesAgain) {
  const auto arena = std::make_shared<Arena>();
  const std::byte* first = arena->take(4 * kMegabyte)->data();
  EXPECT_EQ(arena->take(3 * kMegabyte)->data(), first);
}

TEST(ArenaTest, KeepsBlocksApartAndJoinsTheGaps) {
  const auto arena = std::make_shared<Arena>();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::shared_ptr<Block>> blocks(40);
  for (int turn = 0; turn < 1000; ++turn) {
    const int place = static_cast<int>(random() % blocks.size());
    ASSERT_TRUE(!blocks[place] || holds_only(*blocks[place], place + 1));
    blocks[place] = arena->take(random() % 100'000);
    fill(*blocks[place], place + 1);
    if (turn % 7 == 0) arena->trim();
  }
  const std::shared_ptr<const Segment> segment = blocks[0]->segment;
  blocks.clear();
  EXPECT_EQ(arena->take(segment->bytes().size())->segment, segment);
}

TEST(ArenaTest, GivesBackWhatHasNotBeenNeededLately) {
  const auto arena = std::make_shared<Arena>();
  const std::shared_ptr<Block> kept = arena->take(2 * kMegabyte);
  fill(*kept, 1);
  fill(*arena->take(8 * kMegabyte), 2);
  arena->trim();
  EXPECT_EQ(resident_bytes(*kept->segment), 10 * kMegabyte);
  fill(*arena->take(2 * kMegabyte), 3);
  arena->trim();
  EXPECT_EQ(resident_bytes(*kept->segment), 4 * kMegabyte);
  arena->trim();
  EXPECT_EQ(resident_bytes(*kept->segment), 2 * kMegabyte);
  EXPECT_TRUE(holds_only(*kept, 1));
}

TEST(ArenaTest, DropsASegmentThatStaysEmpty) {
  const auto arena = std::make_shared<Arena>();
  const std::weak_ptr<const Segment> segment = arena->take(100 * kMegabyte)->segment;
  arena->trim();
  EXPECT_FALSE(segment.expired());
  arena->trim();
  EXPECT_TRUE(segment.expired());
}

TEST(ArenaTest, RefusesMoreThanItsCapacity) {
  const auto arena = std::make_shared<Arena>(2 * kMegabyte);
  std::shared_ptr<Block> held = arena->take(kMegabyte);
  for (const std::size_t size : {kMegabyte + 1, SIZE_MAX}) {
    EXPECT_THAT([&] { return arena->take(size); },
                ThrowsMessage<Error>(HasSubstr("out of shared memory")));
  }
  held.reset();
  EXPECT_EQ(arena->take(2 * kMegabyte)->size, 2 * kMegabyte);
}

TEST(ArenaTest, ASegmentCannotBeResized) {
  const Segment segment(kMegabyte);
  EXPECT_NE(ftruncate(segment.descriptor(), 0), 0);
  EXPECT_NE(ftruncate(segment.descriptor(), 2 * kMegabyte), 0);
}

class LoansTest : public testing::Test {
 protected:
  /// The place of a block that the worker has allocated, as it would send it back.
  TensorPlace allocated(std::int64_t size) {
    Frame frame("reply");
    const std::shared_ptr<Block> block = loans.arena()->take(size);
    data = block->data();
    loans.put_empty(frame, block);
    return {.name = "y",
            .shape = {size},
            .size = static_cast<std::uint64_t>(size),
            .offset = block->offset,
            .segment = block->segment->id(),
            .block = frame.loans().at(0).number};
  }

  /// Whether lending the tensor takes another block.
  bool is_copied(const Tensor& tensor) {
    const std::byte* free_before = loans.arena()->take(1)->data();
    Frame frame("reply");
    loans.put(frame, "y", tensor);
    const bool copied = loans.arena()->take(1)->data() != free_before;
    loans.revoke(frame);
    return copied;
  }

  Loans loans;
  std::byte* data = nullptr;
};

TEST_F(LoansTest, AnOutputStaysInItsBlockAndEndsTheLoan) {
  const TensorPlace place = allocated(kMegabyte);
  EXPECT_EQ(loans.take({place}, {}).at(0).tensor.data(), data);
  EXPECT_THROW(loans.take({place}, {}), Error);
  EXPECT_THROW(loans.release({{place.block}}), Error);
}

TEST_F(LoansTest, BooleansAreZeroOrOneWhateverTheWorkerWrote) {
  TensorPlace place = allocated(kMegabyte);
  place.dtype = DType::kBool;
  data[0] = std::byte{7};
  EXPECT_EQ(loans.take({place}, {}).at(0).tensor.data()[0], std::byte{1});
}

TEST_F(LoansTest, RefusesAPlaceThatIsNotTheBlocks) {
  const TensorPlace good = allocated(kMegabyte);
  std::vector<TensorPlace> wrong(6, good);
  wrong[0].offset += 4096;
  wrong[1].segment += 1;
  wrong[2].block += 1;
  wrong[3].shape = {2 * kMegabyte};
  wrong[4].shape = {2 * kMegabyte};
  wrong[4].size = 2 * kMegabyte;
  wrong[5].shape = {-1};
  for (const TensorPlace& place : wrong) EXPECT_THROW(loans.take({place}, {}), Error);
  EXPECT_EQ(loans.take({good}, {}).size(), 1);
}

TEST_F(LoansTest, RefusesAPlaceOutsideThePayload) {
  const std::array<std::byte, 32> payload{};
  EXPECT_EQ(loans.take({{.shape = {16}, .size = 16, .offset = 16}}, payload).size(), 1);
  for (const std::uint64_t offset : {std::uint64_t{17}, UINT64_MAX - 8}) {
    EXPECT_THROW(loans.take({{.shape = {16}, .size = 16, .offset = offset}}, payload), Error);
  }
}

TEST_F(LoansTest, AnInputCannotComeBackAsAnOutput) {
  Frame frame("execute");
  loans.put_copy(frame, "x", loans.arena()->allocate(DType::kUInt8, {kMegabyte}));
  const Frame::Loan& loan = frame.loans().at(0);
  const TensorPlace place{.shape = {kMegabyte},
                          .size = kMegabyte,
                          .offset = kMegabyte,
                          .segment = loan.segment->id(),
                          .block = loan.number};
  EXPECT_THROW(loans.take({place}, {}), Error);
  EXPECT_NO_THROW(loans.release({{loan.number}}));
}

TEST_F(LoansTest, LendsWithoutACopyOnlyWhatNobodyElseHolds) {
  const Tensor output = loans.arena()->allocate(DType::kFloat32, {4, 65536});
  EXPECT_FALSE(is_copied(output));
  {
    const Tensor shared = output.rows(1, 2);
    EXPECT_TRUE(is_copied(output));
  }
  EXPECT_FALSE(is_copied(output));
  EXPECT_TRUE(is_copied(std::make_shared<Arena>()->allocate(DType::kUInt8, {kMegabyte})));
}

}  // namespace
}  // namespace ingot::server
