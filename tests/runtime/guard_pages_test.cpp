#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "fake_file.h"
#include "runtime/workspace.h"

namespace ingot::runtime {
namespace {

constexpr std::int64_t kBytes = 12;

using Source = void* (*ingot_abi_call::*)(ingot_abi_call*, std::int64_t);

Source source;
std::ptrdiff_t position;

void read_one_byte(ingot_abi_call* call) {
  const auto* block = static_cast<volatile std::uint8_t*>((call->*source)(call, kBytes));
  std::_Exit(block[position]);
}

void read_after_release(ingot_abi_call* call) {
  void* block = call->allocate(call, kBytes);
  call->release(call, block);
  std::_Exit(*static_cast<volatile std::uint8_t*>(block));
}

/// For a child process.
void run_guarded(const char* side, ingot_abi_program program) {
  setenv("INGOT_GUARD_PAGES", side, 1);
  Workspace::free_idle();
  std::signal(SIGSEGV, SIG_DFL);  // A sanitizer would handle it.
  const Opened opened(FakeFile(program).bytes());
  const std::array<std::int64_t, 2> dims = {0, 2};
  const ingot_input input = {nullptr, 0, INGOT_FLOAT32, 2, dims.data()};
  std::array<ingot_output, 2> outputs = {};
  static_cast<void>(ingot_run(opened.executable.get(), &input, 1, outputs.data(), 2, nullptr));
}

void read_guarded(const char* side, Source from, std::ptrdiff_t at) {
  source = from;
  position = at;
  run_guarded(side, read_one_byte);
}

TEST(GuardPagesDeathTest, OneByteOutsideABlockFaults) {
  const testing::KilledBySignal faults(SIGSEGV);
  const testing::ExitedWithCode reads_poison(0xFF);
  for (const Source from : {&ingot_abi_call::arena, &ingot_abi_call::allocate}) {
    EXPECT_EXIT(read_guarded("after", from, kBytes - 1), reads_poison, "");
    EXPECT_EXIT(read_guarded("after", from, kBytes), faults, "");
    EXPECT_EXIT(read_guarded("before", from, 0), reads_poison, "");
    EXPECT_EXIT(read_guarded("before", from, -1), faults, "");
  }
}

TEST(GuardPagesDeathTest, AReleasedBlockFaults) {
  EXPECT_EXIT(run_guarded("after", read_after_release), testing::KilledBySignal(SIGSEGV), "");
}

}  // namespace
}  // namespace ingot::runtime
