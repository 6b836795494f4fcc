#include "runtime/cpu.h"

#ifdef __arm__
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace ingot::runtime {

#ifdef __x86_64__

const char* host_architecture() { return "x86-64"; }

const char* host_target() {
  if (__builtin_cpu_supports("x86-64-v4")) {
    return __builtin_cpu_supports("avx512vnni") ? "x86-64-v4-vnni" : "x86-64-v4";
  }
  if (__builtin_cpu_supports("x86-64-v3")) return "x86-64-v3";
  if (__builtin_cpu_supports("x86-64-v2")) return "x86-64-v2";
  return "x86-64";
}

bool host_has_feature(std::string_view name) {
  struct Feature {
    std::string_view name;
    bool present;
  };
// The builtin takes only a literal.
#define INGOT_FEATURE(literal) Feature{literal, __builtin_cpu_supports(literal) != 0}
  const Feature features[] = {
      // Clang has no names for these two, which no target needs without the rest of this level.
      {"cx16", __builtin_cpu_supports("x86-64-v2") != 0},
      {"sahf", __builtin_cpu_supports("x86-64-v2") != 0},
      INGOT_FEATURE("popcnt"),
      INGOT_FEATURE("sse3"),
      INGOT_FEATURE("sse4.1"),
      INGOT_FEATURE("sse4.2"),
      INGOT_FEATURE("ssse3"),
      INGOT_FEATURE("avx"),
      INGOT_FEATURE("avx2"),
      INGOT_FEATURE("bmi"),
      INGOT_FEATURE("bmi2"),
      INGOT_FEATURE("f16c"),
      INGOT_FEATURE("fma"),
      INGOT_FEATURE("lzcnt"),
      INGOT_FEATURE("movbe"),
      INGOT_FEATURE("xsave"),
      INGOT_FEATURE("avx512f"),
      INGOT_FEATURE("avx512bw"),
      INGOT_FEATURE("avx512cd"),
      INGOT_FEATURE("avx512dq"),
      INGOT_FEATURE("avx512vl"),
      INGOT_FEATURE("avx512vnni"),
  };
#undef INGOT_FEATURE
  for (const Feature& feature : features) {
    if (feature.name == name) return feature.present;
  }
  return false;
}

#elif defined(__aarch64__)

const char* host_architecture() { return "arm64"; }
const char* host_target() { return "linux-arm64"; }
bool host_has_feature(std::string_view /*name*/) { return false; }

#elif defined(__arm__)

const char* host_architecture() { return "armv7"; }

const char* host_target() {
  if (!host_has_feature("neon")) return nullptr;
#ifdef __ARM_PCS_VFP
  return "linux-armv7-hard";
#else
  return "linux-armv7-soft";
#endif
}

bool host_has_feature(std::string_view name) {
  return name == "neon" && (getauxval(AT_HWCAP) & HWCAP_NEON) != 0;
}

#else
#error "Ingot runs on x86-64, ARM64 and ARMv7"
#endif

}  // namespace ingot::runtime
