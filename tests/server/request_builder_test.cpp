#include "server/protocol/request_builder.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <string>

#include "empty_service.h"
#include "server/protocol/header_filter.h"

namespace ingot::server {
namespace {

using namespace std::literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

#define EXPECT_REFUSED(statement, words) \
  EXPECT_THAT([&] { (void)(statement); }, testing::ThrowsMessage<Error>(HasSubstr(words)))

constexpr std::uint64_t kHuge = ~std::uint64_t{0};

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

/// A model with one required input, "x", and optional ones of other kinds.
Model model_with(std::int64_t max_batch_size) {
  Model model{.name = "m",
              .inputs = {spec("x", DType::kUInt8, {-1}), spec("text", DType::kBytes, {-1}),
                         spec("flags", DType::kBool, {-1})},
              .outputs = {spec("y", DType::kUInt8, {-1}), spec("z", DType::kUInt8, {-1}),
                          spec("words", DType::kBytes, {-1})},
              .labels = {{}, {"zero", "one"}, {}},
              .max_batch_size = max_batch_size};
  model.inputs[1].optional = model.inputs[2].optional = true;
  return model;
}

class Building : public testing::Test, protected EmptyService {
 protected:
  Building() : EmptyService{.max_queued_bytes = 40} {}

  RequestBuilder begin(Model model = model_with(0)) {
    return {service, std::make_shared<const Model>(std::move(model)), {}};
  }

  static BuiltRequest finish(RequestBuilder builder) {
    builder.set_raw_input(builder.declare_input("x", "UINT8", {1}, {}), {1}, bytes_of("x"));
    return std::move(builder).finish();
  }

  Request with_parameters(const Parameters& parameters) {
    RequestBuilder builder = begin();
    for (const auto& [key, value] : parameters) builder.set_parameter(key, value);
    return finish(std::move(builder)).request;
  }

  Tensor raw(std::string_view name, std::string_view datatype, std::int64_t count,
             std::string_view bytes) {
    RequestBuilder builder = begin();
    const std::size_t index = builder.declare_input(name, datatype, {count}, {});
    builder.set_raw_input(index, {count}, bytes_of(bytes));
    return finish(std::move(builder)).request.inputs[index].value_or(Tensor());
  }
};

TEST_F(Building, OwnsTheInputsUnlessOneIsLent) {
  EXPECT_TRUE(finish(begin()).request.owns_inputs);
  RequestBuilder builder = begin();
  builder.lend_input(builder.declare_input("flags", "BOOL", {0}, {}), Tensor(DType::kBool, {0}));
  EXPECT_FALSE(finish(std::move(builder)).request.owns_inputs);
}

TEST_F(Building, NeedsOnlyTheRequiredInputs) {
  const Request request = finish(begin()).request;
  EXPECT_THAT(request.inputs,
              ElementsAre(testing::IsTrue(), testing::IsFalse(), testing::IsFalse()));
  EXPECT_THAT(request.outputs, ElementsAre(0, 1, 2));
  EXPECT_REFUSED(begin().finish(), "expected 1 inputs, got 0; missing 'x'");

  RequestBuilder builder = begin();
  builder.declare_input("text", "BYTES", {1}, {});
  EXPECT_REFUSED(finish(std::move(builder)), "input 'text' has no data");
}

TEST_F(Building, UnpacksStringsAndPacksThemAgain) {
  constexpr std::string_view kPacked = "\3\0\0\0a\0b\0\0\0\0"sv;
  const Tensor texts = raw("text", "BYTES", 2, kPacked);
  EXPECT_THAT(values_of<std::string_view>(texts), ElementsAre("a\0b"sv, ""));
  EXPECT_THAT(values_of<char>(packed(texts)), testing::ElementsAreArray(kPacked));
  EXPECT_EQ(packed(raw("text", "BYTES", 0, "")).byte_size(), 0);
}

TEST_F(Building, RefusesStringsThatDoNotFillTheShapeExactly) {
  EXPECT_REFUSED(raw("text", "BYTES", std::int64_t{1} << 50, "\0\0\0\0"sv), "4 bytes are too few");
  EXPECT_REFUSED(raw("text", "BYTES", 1, "\xff\xff\xff\xffz"), "length 4294967295, but only 1");
  EXPECT_REFUSED(raw("text", "BYTES", 2, "\4\0\0\0four\0"sv), "expected 2 BYTES elements");
  EXPECT_REFUSED(raw("text", "BYTES", 1, "\1\0\0\0xyz"sv), "2 bytes follow");
}

TEST_F(Building, AnyBoolButZeroBecomesOne) {
  EXPECT_THAT(values_of<std::uint8_t>(raw("flags", "BOOL", 4, "\0\1\2\xff"sv)),
              ElementsAre(0, 1, 1, 1));
}

TEST_F(Building, HoldsABatchToItsLimitAndToOneSize) {
  RequestBuilder builder = begin(model_with(4));
  EXPECT_REFUSED(builder.declare_input("x", "UINT8", {5}, {}),
                 "inference request batch-size must be <= 4 for 'm'");
  builder.declare_input("x", "UINT8", {4}, {});
  EXPECT_REFUSED(builder.declare_input("flags", "BOOL", {0}, {}),
                 "input 'flags' batch size does not match other inputs for 'm'");
}

TEST_F(Building, LeavesRowsToAModelThatSplitsRequests) {
  Model model = model_with(4);
  model.splits_requests = true;
  RequestBuilder builder = begin(model);
  EXPECT_EQ(builder.declare_input("x", "UINT8", {500}, {}), 0);
  EXPECT_EQ(builder.declare_input("flags", "BOOL", {1}, {}), 2);
}

TEST_F(Building, KeepsReservedParametersFromTheModel) {
  const Request request = with_parameters({{"sequence_id", "s"s},
                                           {"sequence_end", true},
                                           {"priority", std::uint64_t{2}},
                                           {"timeout", kHuge},
                                           {"mine", 0.5}});
  EXPECT_THAT(request.sequence,
              testing::Optional(testing::FieldsAre(SequenceId("s"), false, true)));
  EXPECT_EQ(request.priority, 2);
  EXPECT_EQ(request.timeout, std::chrono::microseconds::max());
  EXPECT_THAT(request.parameters, ElementsAre(Pair("mine", Parameter(0.5))));
}

TEST_F(Building, IdsThatMeanNoSequence) {
  for (const Parameter& id : {Parameter(std::uint64_t{0}), Parameter(""s)}) {
    const Parameters parameters = {{"sequence_id", id}, {"sequence_start", true}};
    EXPECT_FALSE(with_parameters(parameters).sequence);
    EXPECT_FALSE(sequence_step_of(parameters));
  }
  EXPECT_TRUE(sequence_step_of({{"sequence_id", kHuge}}));
}

TEST_F(Building, RefusesMisusedReservedParameters) {
  const Parameters misuses = {{"sequence_id", std::string(129, 's')},
                              {"sequence_start", std::uint64_t{1}},
                              {"priority", std::int64_t{-1}},
                              {"timeout", 1.5},
                              {"headers", "h"s},
                              {"triton_anything", true}};
  for (const auto& misuse : misuses) EXPECT_REFUSED(with_parameters({misuse}), misuse.first);
}

TEST_F(Building, HeaderBeatsAParameterButSetsNothingReserved) {
  RequestBuilder builder = begin();
  builder.set_parameter("before", true);
  for (const char* name : {"before", "after", "priority", "sequence_id", "triton_x"}) {
    builder.forward_header(name, "1");
  }
  builder.set_parameter("after", true);
  const Request request = finish(std::move(builder)).request;
  EXPECT_THAT(request.parameters,
              ElementsAre(Pair("after", Parameter("1"s)), Pair("before", Parameter("1"s))));
  EXPECT_EQ(request.priority, 0);
  EXPECT_FALSE(request.sequence);
}

TEST_F(Building, IgnoresUnknownTensorParametersButNotHalfAPlace) {
  RequestBuilder builder = begin();
  builder.request_output("y", {{"content_type", "np"s}, {"classification", std::uint64_t{0}}});
  EXPECT_REFUSED(builder.request_output("z", {{"shared_memory_size", kHuge}}), "no parameter");
  EXPECT_REFUSED(builder.request_output("z", {{"shared_memory_region", "r"s}}), "needs both");
  EXPECT_REFUSED(builder.request_output("words", {{"classification", kHuge}}), "needs numbers");
  EXPECT_THAT(finish(std::move(builder)).request.outputs, ElementsAre(0));
}

TEST_F(Building, PlanFollowsTheRequestsOrderAndSkipsGaps) {
  RequestBuilder builder = begin();
  builder.request_output("words", {});
  builder.request_output("z", {{"classification", std::uint64_t{1}}});
  builder.request_output("y", {});
  const auto [request, plan] = finish(std::move(builder));
  const Tensor scores = tensor_of<std::uint8_t>(DType::kUInt8, {2}, {3, 9});

  const std::vector<ReplyOutput> reply = plan.apply(request, {std::nullopt, scores, scores});
  ASSERT_EQ(reply.size(), 2);
  EXPECT_EQ(reply[0].name, "z");
  EXPECT_THAT(values_of<std::string_view>(reply[0].tensor), ElementsAre("9:1:one"));
  EXPECT_EQ(reply[1].position, 2);
  EXPECT_EQ(reply[1].tensor.data(), scores.data());
}

/// With a region "r" of 64 zero bytes.
class Sharing : public Building {
 protected:
  Sharing() {
    EXPECT_EQ(ftruncate(descriptor, 64), 0);
    service.shared_memory.add({"r", key, 0, 64});
  }

  ~Sharing() override {
    close(descriptor);
    shm_unlink(key.c_str());
  }

  static Parameters place(std::uint64_t offset, std::uint64_t size) {
    return {{"shared_memory_region", "r"s},
            {"shared_memory_offset", offset},
            {"shared_memory_byte_size", size}};
  }

  const std::string key = "/ingot-builder-test-" + std::to_string(getpid());
  const int descriptor = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
};

TEST_F(Sharing, SumsThatWrapAroundAreOutOfBounds) {
  EXPECT_REFUSED(service.shared_memory.add({"other", key, kHuge, 2}), "do not fit");
  EXPECT_REFUSED(service.shared_memory.add({"other", key, 2, kHuge}), "do not fit");
  EXPECT_REFUSED(begin().request_output("y", place(kHuge, 2)), "Invalid offset for");
  EXPECT_REFUSED(begin().request_output("y", place(2, kHuge)), "Invalid offset + byte size");
  EXPECT_EQ(service.shared_memory.find("r", 64, 0).size(), 0);
}

TEST_F(Sharing, KeyCannotEndEarly) {
  EXPECT_REFUSED(service.shared_memory.add({"other", key + "\0x"s, 0, 1}), "the key");
}

TEST_F(Sharing, InputsCountAgainstTheBudgetWhileThePlanLives) {
  const auto read = [&] {
    RequestBuilder builder = begin();
    builder.declare_input("x", "UINT8", {30}, place(0, 30));
    return std::move(builder).finish();
  };
  std::optional<ReplyPlan> first = read().plan;
  EXPECT_THAT(read, testing::Throws<Error>(testing::Property(&Error::code, Code::kUnavailable)));
  first.reset();
  EXPECT_NO_THROW(read());
  // Empty strings take more memory unpacked.
  EXPECT_THROW(begin().declare_input("text", "BYTES", {3}, place(0, 12)), Error);
  EXPECT_NO_THROW(begin().declare_input("text", "BYTES", {2}, place(0, 8)));
}

TEST_F(Sharing, InputHasOneSourceOfTheRightSize) {
  EXPECT_REFUSED(begin().declare_input("x", "UINT8", {3}, place(0, 4)), "expected 3 bytes");
  RequestBuilder builder = begin();
  const std::size_t index = builder.declare_input("x", "UINT8", {1}, place(0, 1));
  EXPECT_REFUSED(builder.set_raw_input(index, {1}, bytes_of("x")), "has its data twice");
}

TEST_F(Sharing, RegionsAreLimitedEvenOnceUnregistered) {
  rlimit files{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &files), 0);
  files.rlim_cur = files.rlim_max;
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &files), 0);

  SharedMemory& memory = service.shared_memory;
  for (std::size_t i = 1; i < SharedMemory::kMaxRegions; ++i) {
    memory.add({std::to_string(i), key, 0, 1});
  }
  std::optional<SharedPlace> in_use = memory.find("r", 0, 1);
  memory.remove("r");
  EXPECT_REFUSED(memory.add({"last", key, 0, 1}), "unregister some");
  in_use.reset();
  EXPECT_NO_THROW(memory.add({"last", key, 0, 1}));
}

TEST(HeaderFilter, SeeksInAnyCaseAndKeepsTheTokenBack) {
  EXPECT_TRUE(HeaderFilter("My-.").passes("x-my-header"));
  EXPECT_FALSE(HeaderFilter("^my").passes("x-my-header"));
  EXPECT_FALSE(HeaderFilter("").passes("x"));
  EXPECT_FALSE(HeaderFilter(".*").passes("Authorization"));
  EXPECT_REFUSED(HeaderFilter("("), "'(' is no regular expression");
}

}  // namespace
}  // namespace ingot::server
