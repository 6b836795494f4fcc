#include <gmock/gmock.h>
#include <sys/mman.h>

#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "fake_file.h"

namespace ingot::runtime {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::function<void(ingot_abi_call*)> program;

/// y = x and z = x.
void copy_input(ingot_abi_call* call) {
  for (int index : {1, 0}) {
    void* output = call->allocate_output(call, index, call->inputs[0].dims);
    if (output == nullptr) return;
    std::memcpy(output, call->inputs[0].data, call->inputs[0].dims[0] * 2 * sizeof(float));
  }
}

class Call : public testing::Test {
 protected:
  Call() { program = copy_input; }
  ~Call() override { free_outputs(); }

  /// The message, or "" for success.
  std::string run() {
    status = ingot_run(opened.executable.get(), &input, 1, outputs.data(), 2, &options);
    return status == INGOT_OK ? "" : ingot_error_message();
  }

  void free_outputs() {
    for (ingot_output& output : outputs) {
      if (output.data != buffer.data()) ingot_free(output.data);
      output = {};
    }
  }

  const Opened opened{FakeFile([](ingot_abi_call* call) { program(call); }).bytes()};
  std::array<float, 4> x = {1, 2, 3, 4};
  std::array<float, 4> buffer = {};
  std::array<std::int64_t, 2> dims = {2, 2};
  ingot_input input = {x.data(), sizeof x, INGOT_FLOAT32, 2, dims.data()};
  std::array<ingot_output, 2> outputs = {};
  ingot_run_options options = {.size = sizeof options};
  ingot_status status = INGOT_OK;
};

TEST_F(Call, WritesIntoTheCallersBufferOrNewMemory) {
  outputs[0] = {.data = buffer.data(), .capacity = sizeof buffer};
  ASSERT_EQ(run(), "");
  EXPECT_EQ(buffer, x);
  ASSERT_EQ(outputs[1].byte_size, sizeof x);
  EXPECT_EQ(static_cast<float*>(outputs[1].data)[3], 4);
}

TEST_F(Call, SaysHowLargeABufferMustBe) {
  outputs[0] = {.data = buffer.data(), .capacity = 15};
  EXPECT_EQ(run(), "output 'y' of shape [2, 2]: expected a buffer of 16 bytes, got 15");
  EXPECT_EQ(outputs[0].byte_size, 16);
  EXPECT_EQ(outputs[1].data, nullptr);
  EXPECT_THAT(buffer, ElementsAre(0, 0, 0, 0));
}

TEST_F(Call, SaysWhatWasExpectedOfAnInput) {
  const ingot_input good = input;
  input.dtype = INGOT_INT32;
  EXPECT_EQ(run(), "input 'x': expected dtype float32, got int32");
  (input = good).rank = 1;
  EXPECT_EQ(run(), "input 'x': expected rank 2 with shape [batch, 2], got rank 1 with shape [2]");
  (input = good).byte_size = 12;
  EXPECT_EQ(run(), "input 'x': expected 16 bytes for shape [2, 2], got 12");
  (input = good).data = reinterpret_cast<char*>(x.data()) + 1;
  EXPECT_THAT(run(), HasSubstr("not aligned"));
  (input = good).device = 1;
  EXPECT_THAT(run(), HasSubstr("device"));
  input = good;
  dims = {1, 4};
  EXPECT_EQ(run(), "input 'x': expected shape [batch, 2], got shape [1, 4]");
  dims = {INT64_MAX, 2};
  EXPECT_THAT(run(), HasSubstr("too large"));
  EXPECT_NE(ingot_run(opened.executable.get(), nullptr, 0, outputs.data(), 2, nullptr), INGOT_OK);
  EXPECT_STREQ(ingot_error_message(), "expected 1 input ('x'), got 0");
  dims = {2, 2};
  EXPECT_EQ(run(), "");
}

TEST_F(Call, ReportsTheFirstFailureOfAnyTask) {
  program = [](ingot_abi_call* call) {
    const ingot_abi_task task = [](const void* closure, std::intptr_t, std::intptr_t) {
      auto* record = static_cast<ingot_abi_call*>(const_cast<void*>(closure));
      record->fail(record, INGOT_INVALID_ARGUMENT, "%d%% of %d, %s",
                   std::array<std::int64_t, 2>{-5, INT64_MAX}.data());
    };
    call->parallel_for(call, task, call, 1000);
    call->fail(call, INGOT_INTERNAL, "too late", nullptr);
  };
  EXPECT_EQ(run(), "-5% of 9223372036854775807, %s");
  EXPECT_EQ(status, INGOT_INVALID_ARGUMENT);
}

TEST_F(Call, OffersTheProfileServiceOnlyWithAProfiler) {
  program = [](ingot_abi_call* call) {
    if (call->profile != nullptr) {
      call->profile(call, 7, 0);
      call->profile(call, 7, 1);
    }
    call->fail(call, INGOT_INTERNAL, call->profile != nullptr ? "on" : "off", nullptr);
  };
  EXPECT_EQ(run(), "off");

  std::vector<std::intptr_t> marks;
  ingot_profiler profiler = {.context = &marks};
  options.profiler = &profiler;
  EXPECT_THAT(run(), HasSubstr("`mark` is null"));
  profiler.mark = [](void* context, std::intptr_t kernel, std::intptr_t finished) {
    auto& seen = *static_cast<std::vector<std::intptr_t>*>(context);
    seen.insert(seen.end(), {kernel, finished});
  };
  EXPECT_EQ(run(), "on");
  EXPECT_THAT(marks, ElementsAre(INGOT_WHOLE_CALL, 0, 7, 0, 7, 1, INGOT_WHOLE_CALL, 1));
}

TEST_F(Call, RefusesSizesThatCannotBe) {
  program = [](ingot_abi_call* call) { EXPECT_EQ(call->arena(call, -1), nullptr); };
  EXPECT_THAT(run(), HasSubstr("too large"));
  program = [](ingot_abi_call* call) { EXPECT_EQ(call->arena(call, INT64_MAX), nullptr); };
  EXPECT_THAT(run(), HasSubstr("out of memory"));
  program = [](ingot_abi_call* call) { EXPECT_EQ(call->allocate(call, INT64_MAX), nullptr); };
  EXPECT_THAT(run(), HasSubstr("out of memory"));
  program = [](ingot_abi_call* call) {
    const std::array<std::int64_t, 2> huge = {INGOT_MAX_EXTENT, INGOT_MAX_EXTENT};
    EXPECT_EQ(call->allocate_output(call, 0, huge.data()), nullptr);
  };
  EXPECT_THAT(run(), HasSubstr("too large"));
}

TEST_F(Call, ReusesMemoryOnAWarmCall) {
  std::vector<void*> addresses;
  program = [&](ingot_abi_call* call) {
    addresses = {call->arena(call, 3 << 20), call->allocate(call, 0), call->allocate(call, 1000),
                 call->allocate(call, 5000)};
    call->release(call, addresses[2]);
    EXPECT_EQ(call->allocate(call, 900), addresses[2]);
    std::memset(addresses[0], 1, 3 << 20);
    copy_input(call);
  };
  ASSERT_EQ(run(), "");
  const std::vector<void*> cold = addresses;
  for (void* address : cold) {
    EXPECT_NE(address, nullptr);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % INGOT_ALIGNMENT, 0);
  }
  ASSERT_EQ(run(), "");
  EXPECT_EQ(addresses, cold);
}

TEST_F(Call, GivesAGiantArenaBack) {
  void* arena = nullptr;
  unsigned char resident = 0;
  program = [&](ingot_abi_call* call) {
    copy_input(call);
    arena = call->arena(call, 300 << 20);
    EXPECT_EQ(mincore(arena, 1, &resident), 0);
  };
  ASSERT_EQ(run(), "");
  EXPECT_EQ(mincore(arena, 1, &resident), -1);
}

TEST_F(Call, PassesOnTheThreadLimitAndCancellation) {
  std::int32_t cancel = 0;
  options.threads = 1;
  options.cancel = &cancel;
  program = [&](ingot_abi_call* call) {
    EXPECT_EQ(call->workers, 1);
    EXPECT_EQ(call->cancel, &cancel);
    copy_input(call);
  };
  EXPECT_EQ(run(), "");
  cancel = 1;
  run();
  EXPECT_EQ(status, INGOT_CANCELLED);
}

TEST_F(Call, OffersEveryMathFunction) {
  program = [](ingot_abi_call* call) {
    const double a = 0.5;
    const double b = 0.3;
    const std::array expected = {std::exp(a),   std::expm1(a),  std::log(a),    std::log1p(a),
                                 std::erf(a),   std::sin(a),    std::cos(a),    std::tan(a),
                                 std::asin(a),  std::acos(a),   std::atan(a),   std::sinh(a),
                                 std::cosh(a),  std::tanh(a),   std::asinh(a),  std::acosh(1 / a),
                                 std::atanh(a), std::pow(a, b), std::fmod(a, b)};
    for (int function = 0; function <= INGOT_MATH_FMOD; ++function) {
      double value = function == INGOT_MATH_ACOSH ? 1 / a : a;
      call->math(function, &value, &b, 1);
      EXPECT_DOUBLE_EQ(value, expected[function]) << function;
    }
    copy_input(call);
  };
  EXPECT_EQ(run(), "");
}

}  // namespace
}  // namespace ingot::runtime
