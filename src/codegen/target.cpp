#include "codegen/target.h"

#include <llvm/ADT/StringRef.h>

#include <array>
#include <vector>

#include "core/fail.h"

namespace ingot::codegen {
namespace {

#define X86_64_V2 "cx16,popcnt,sahf,sse3,sse4.1,sse4.2,ssse3"
#define X86_64_V3 X86_64_V2 ",avx,avx2,bmi,bmi2,f16c,fma,lzcnt,movbe,xsave"
#define X86_64_V4 X86_64_V3 ",avx512f,avx512bw,avx512cd,avx512dq,avx512vl"

constexpr InstructionSet x86(std::string_view cpu, std::string_view features,
                             std::string_view extensions = "") {
  return {"x86-64", "x86_64-unknown-linux-gnu", cpu, features, extensions};
}

constexpr int kKiB = 1024;

constexpr auto kTargets = std::to_array<Target>({
    {"x86-64-v4-vnni",
     x86("x86-64-v4", X86_64_V4 ",avx512vnni", "+avx512vnni"),
     {64, 32, true, 1024 * kKiB, 4}},
    {"x86-64-v4", x86("x86-64-v4", X86_64_V4), {64, 32, true, 1024 * kKiB, 2}},
    {"x86-64-v3", x86("x86-64-v3", X86_64_V3), {32, 16, true, 512 * kKiB, 2}},
    {"x86-64-v2", x86("x86-64-v2", X86_64_V2), {16, 16, false, 256 * kKiB, 2}},
    {"x86-64", x86("x86-64", ""), {16, 16, false, 256 * kKiB, 2}},
    {"linux-arm64",
     {"arm64", "aarch64-unknown-linux-gnu", "generic", ""},
     {16, 32, true, 512 * kKiB, 1}},
});

}  // namespace

const Target& find_target(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Target& target : kTargets) {
    if (llvm::StringRef(name).equals_insensitive(target.name)) return target;
    names.push_back(target.name);
  }
  fail(Code::kInvalidArgument, "unknown target '{}'; the targets are host, {}", name,
       fmt::join(names, ", "));
}

}  // namespace ingot::codegen
