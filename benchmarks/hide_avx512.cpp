// Makes CPUID deny AVX-512 in this process, so that every library takes its AVX2 code. No setting
// does that for ONNX Runtime's matmuls, some of which OpenVINO uses too.

#include <cerrno>

#ifdef __x86_64__

#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

namespace {

constexpr std::string_view kCpuidOpcode = "\x0f\xa2";
constexpr unsigned kFeatureLeaf = 7;

bool allow_cpuid(bool allowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1L : 0L) == 0;
}

void answer_cpuid(int signal, siginfo_t* info, void* context) {
  auto& registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* instruction = reinterpret_cast<const char*>(registers[REG_RIP]);
  if (info->si_code != SI_KERNEL ||
      std::string_view(instruction, kCpuidOpcode.size()) != kCpuidOpcode) {
    // A real fault, which happens again and ends the process.
    static_cast<void>(std::signal(signal, SIG_DFL));
    return;
  }

  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  allow_cpuid(false);
  if (leaf == kFeatureLeaf && subleaf == 0) {
    ebx &= ~(bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  }
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += kCpuidOpcode.size();
}

}  // namespace

// Applies to the calling thread and those that it starts. Returns 0, or the errno of a processor
// or kernel that cannot trap CPUID.
extern "C" int hide_avx512() {
  struct sigaction action = {};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGSEGV, &action, nullptr) == 0 && allow_cpuid(false) ? 0 : errno;
}

#else

extern "C" int hide_avx512() { return ENODEV; }

#endif
