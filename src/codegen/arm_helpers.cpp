#include "codegen/arm_helpers.h"

#include <llvm/AsmParser/Parser.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Transforms/Utils/IntegerDivision.h>

#include "core/fail.h"

namespace ingot::codegen {
namespace {

// The names and registers are those of Arm's run-time ABI, which passes floats as integers.
constexpr std::string_view kHelpers = R"(
; A double holds 32-bit operands exactly, and their quotient closely enough to truncate it.
define hidden arm_aapcscc i32 @__aeabi_uidiv(i32 %a, i32 %b) {
  %x = uitofp i32 %a to double
  %y = uitofp i32 %b to double
  %ratio = fdiv double %x, %y
  %q = fptoui double %ratio to i32
  ret i32 %q
}

define hidden arm_aapcscc i32 @__aeabi_idiv(i32 %a, i32 %b) {
  %x = sitofp i32 %a to double
  %y = sitofp i32 %b to double
  %ratio = fdiv double %x, %y
  %q = fptosi double %ratio to i32
  ret i32 %q
}

define hidden arm_aapcscc {i32, i32} @__aeabi_uidivmod(i32 %a, i32 %b) {
  %q = call arm_aapcscc i32 @__aeabi_uidiv(i32 %a, i32 %b)
  %both = call arm_aapcscc {i32, i32} @with_remainder32(i32 %a, i32 %b, i32 %q)
  ret {i32, i32} %both
}

define hidden arm_aapcscc {i32, i32} @__aeabi_idivmod(i32 %a, i32 %b) {
  %q = call arm_aapcscc i32 @__aeabi_idiv(i32 %a, i32 %b)
  %both = call arm_aapcscc {i32, i32} @with_remainder32(i32 %a, i32 %b, i32 %q)
  ret {i32, i32} %both
}

define internal arm_aapcscc {i32, i32} @with_remainder32(i32 %a, i32 %b, i32 %q) {
  %whole = mul i32 %q, %b
  %r = sub i32 %a, %whole
  %first = insertvalue {i32, i32} poison, i32 %q, 0
  %both = insertvalue {i32, i32} %first, i32 %r, 1
  ret {i32, i32} %both
}

; Indices and sizes take the short way.
define internal arm_aapcscc i64 @divide64(i64 %a, i64 %b) {
  %either = or i64 %a, %b
  %small = icmp ult i64 %either, 4294967296
  br i1 %small, label %short, label %long
short:
  %x = trunc i64 %a to i32
  %y = trunc i64 %b to i32
  %narrow = call arm_aapcscc i32 @__aeabi_uidiv(i32 %x, i32 %y)
  %wide = zext i32 %narrow to i64
  ret i64 %wide
long:
  %q = udiv i64 %a, %b
  ret i64 %q
}

define hidden arm_aapcscc {i64, i64} @__aeabi_uldivmod(i64 %a, i64 %b) {
  %q = call arm_aapcscc i64 @divide64(i64 %a, i64 %b)
  %whole = mul i64 %q, %b
  %r = sub i64 %a, %whole
  %first = insertvalue {i64, i64} poison, i64 %q, 0
  %both = insertvalue {i64, i64} %first, i64 %r, 1
  ret {i64, i64} %both
}

define hidden arm_aapcscc {i64, i64} @__aeabi_ldivmod(i64 %a, i64 %b) {
  %x = call i64 @llvm.abs.i64(i64 %a, i1 false)
  %y = call i64 @llvm.abs.i64(i64 %b, i1 false)
  %size = call arm_aapcscc i64 @divide64(i64 %x, i64 %y)
  %signs = xor i64 %a, %b
  %negative = icmp slt i64 %signs, 0
  %negated = sub i64 0, %size
  %q = select i1 %negative, i64 %negated, i64 %size
  %whole = mul i64 %q, %b
  %r = sub i64 %a, %whole
  %first = insertvalue {i64, i64} poison, i64 %q, 0
  %both = insertvalue {i64, i64} %first, i64 %r, 1
  ret {i64, i64} %both
}

; Both halves are exact, so only their sum rounds.
define hidden arm_aapcscc double @__aeabi_ul2d(i64 %n) {
  %shifted = lshr i64 %n, 32
  %high = trunc i64 %shifted to i32
  %low = trunc i64 %n to i32
  %h = uitofp i32 %high to double
  %l = uitofp i32 %low to double
  %scaled = fmul double %h, 4294967296.0
  %x = fadd double %scaled, %l
  ret double %x
}

define hidden arm_aapcscc double @__aeabi_l2d(i64 %n) {
  %size = call i64 @llvm.abs.i64(i64 %n, i1 false)
  %x = call arm_aapcscc double @__aeabi_ul2d(i64 %size)
  %negative = icmp slt i64 %n, 0
  %negated = fneg double %x
  %signed = select i1 %negative, double %negated, double %x
  ret double %signed
}

; From 2^53 on, the last 11 bits become one sticky bit, or the number would be rounded twice.
define hidden arm_aapcscc float @__aeabi_ul2f(i64 %n) {
  %last = and i64 %n, 2047
  %carry = add i64 %last, 2047
  %sticky = or i64 %n, %carry
  %shortened = and i64 %sticky, -2048
  %fits = icmp ult i64 %n, 9007199254740992
  %exact = select i1 %fits, i64 %n, i64 %shortened
  %wide = call arm_aapcscc double @__aeabi_ul2d(i64 %exact)
  %x = fptrunc double %wide to float
  ret float %x
}

define hidden arm_aapcscc float @__aeabi_l2f(i64 %n) {
  %size = call i64 @llvm.abs.i64(i64 %n, i1 false)
  %x = call arm_aapcscc float @__aeabi_ul2f(i64 %size)
  %negative = icmp slt i64 %n, 0
  %negated = fneg float %x
  %signed = select i1 %negative, float %negated, float %x
  ret float %signed
}

define hidden arm_aapcscc i64 @__aeabi_d2ulz(double %x) {
  %shifted = fdiv double %x, 4294967296.0
  %high = fptoui double %shifted to i32
  %h = uitofp i32 %high to double
  %scaled = fmul double %h, 4294967296.0
  %rest = fsub double %x, %scaled
  %low = fptoui double %rest to i32
  %wide_high = zext i32 %high to i64
  %wide_low = zext i32 %low to i64
  %top = shl i64 %wide_high, 32
  %n = or i64 %top, %wide_low
  ret i64 %n
}

define hidden arm_aapcscc i64 @__aeabi_d2lz(double %x) {
  %size = call double @llvm.fabs.f64(double %x)
  %n = call arm_aapcscc i64 @__aeabi_d2ulz(double %size)
  %negative = fcmp olt double %x, 0.0
  %negated = sub i64 0, %n
  %signed = select i1 %negative, i64 %negated, i64 %n
  ret i64 %signed
}

define hidden arm_aapcscc i64 @__aeabi_f2ulz(float %x) {
  %wide = fpext float %x to double
  %n = call arm_aapcscc i64 @__aeabi_d2ulz(double %wide)
  ret i64 %n
}

define hidden arm_aapcscc i64 @__aeabi_f2lz(float %x) {
  %wide = fpext float %x to double
  %n = call arm_aapcscc i64 @__aeabi_d2lz(double %wide)
  ret i64 %n
}
)";

}  // namespace

void add_arm_helpers(llvm::Module& module) {
  llvm::SMDiagnostic problem;
  if (llvm::parseAssemblyInto({kHelpers, "helpers"}, &module, nullptr, problem)) {
    fail(Code::kInternal, "invalid LLVM IR: {}", problem.getMessage().str());
  }
  // Left as it is, the long division would call the helper that it is part of.
  for (llvm::Instruction& each : llvm::instructions(module.getFunction("divide64"))) {
    if (each.getOpcode() != llvm::Instruction::UDiv) continue;
    llvm::expandDivision(llvm::cast<llvm::BinaryOperator>(&each));
    return;
  }
}

}  // namespace ingot::codegen
