#include "codegen/generate.h"

#include <llvm-c/Target.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include "codegen/arm_helpers.h"
#include "codegen/link.h"
#include "codegen/machine.h"
#include "codegen/program.h"
#include "core/fail.h"

namespace ingot::codegen {
namespace {

// LLVM has only process-wide switches for this.
void choose_schedulers(bool source_order) {
  const auto set = [](const char* name, const char* value) {
    llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
    if (option == nullptr) fail(Code::kInternal, "LLVM has no option {}", name);
    option->reset();
    if (value != nullptr && option->addOccurrence(0, name, value)) {
      fail(Code::kInternal, "LLVM refuses {}={}", name, value);
    }
  };
  set("pre-RA-sched", source_order ? "source" : nullptr);
  set("enable-misched", source_order ? "false" : nullptr);
}

std::unique_ptr<llvm::TargetMachine> back_end_for(const Machine& machine) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeARMTargetInfo();
  LLVMInitializeARMTarget();
  LLVMInitializeARMTargetMC();
  LLVMInitializeARMAsmPrinter();
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(machine.triple, error);
  if (target == nullptr) fail(Code::kUnsupported, "{}", error);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;  // Marks loops and spills in the listing.
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      machine.triple, machine.cpu, machine.extensions, options, llvm::Reloc::PIC_));
}

// The kernels are already vectorised and unrolled as they should be; this only tidies them.
void optimize(llvm::Module& module, llvm::TargetMachine& back_end, const Machine& machine) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) fail(Code::kInternal, "invalid LLVM IR: {}", problems);

  const std::string vector_bits = std::to_string(machine.geometry.vector_bytes * 8);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.setDoesNotThrow();
    function.addFnAttr("no-builtins");
    if (!machine.tuned_for.empty()) function.addFnAttr("tune-cpu", machine.tuned_for);
    // Otherwise x86 splits 512-bit vectors in two.
    function.addFnAttr("min-legal-vector-width", vector_bits);
    function.addFnAttr("prefer-vector-width", vector_bits);
  }
  // The C interface, since the header of the C++ one takes half a minute to compile.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  llvm::cantFail(llvm::unwrap(LLVMRunPasses(
      llvm::wrap(&module),
      "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),"
      "early-cse,simplifycfg),constmerge",
      reinterpret_cast<LLVMTargetMachineRef>(&back_end), options)));
  LLVMDisposePassBuilderOptions(options);
}

std::string emit(llvm::Module& module, llvm::TargetMachine& back_end, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (back_end.addPassesToEmitFile(passes, stream, nullptr, type)) {
    fail(Code::kInternal, "LLVM cannot emit code for {}", module.getTargetTriple());
  }
  passes.run(module);
  return std::string(bytes);
}

}  // namespace

Variant generate(std::span<const Source> programs, const Target& target, const Switches& switches,
                 const Listing& listing) {
  const Machine machine = machine_of(target);
  const auto back_end = back_end_for(machine);
  choose_schedulers(machine.geometry.source_order);
  llvm::LLVMContext context;
  llvm::Module code("ingot", context);
  code.setTargetTriple(machine.triple);
  code.setDataLayout(back_end->createDataLayout());

  Variant variant{target};
  std::vector<std::string> entries;
  for (const auto& [module, plan] : programs) {
    entries.push_back(entries.empty() ? "ingot_main" : fmt::format("ingot_{}", entries.size()));
    const SymbolTable symbols(*module);
    emit_program({code, machine.geometry, symbols, switches}, entries.back(), *module, *plan,
                 variant.weights);
  }
  if (back_end->getTargetTriple().isARM()) add_arm_helpers(code);
  optimize(code, *back_end, machine);
  if (listing) {
    std::string text;
    llvm::raw_string_ostream(text) << code;
    listing("ll", text);
    listing("s", emit(*llvm::CloneModule(code), *back_end, llvm::CodeGenFileType::AssemblyFile));
  }
  variant.image = link(emit(code, *back_end, llvm::CodeGenFileType::ObjectFile), entries);
  return variant;
}

}  // namespace ingot::codegen
