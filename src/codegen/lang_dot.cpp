// Integer dot products, which LLVM does not find in plain arithmetic.
#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsARM.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>
#include <llvm/TargetParser/Triple.h>

#include "codegen/lang_state.h"

namespace ingot::codegen {

Expr add_dot_of_pairs(Expr a, Expr b, Expr sums) {
  const int lanes = sums.lanes();
  const auto shorts = [&](Expr words) {
    return ir().CreateBitCast(splat(words, lanes).raw(), register_type(DType::kInt16, 2 * lanes));
  };
  const llvm::Triple triple(ir().GetInsertBlock()->getModule()->getTargetTriple());
  if (triple.isX86()) {
    auto multiply = llvm::Intrinsic::x86_sse2_pmadd_wd;
    if (lanes == 8) multiply = llvm::Intrinsic::x86_avx2_pmadd_wd;
    if (lanes == 16) multiply = llvm::Intrinsic::x86_avx512_pmaddw_d_512;
    llvm::Value* products = ir().CreateIntrinsic(multiply, {}, {shorts(a), shorts(b)});
    return sums + Expr(products, DType::kInt32);
  }
  llvm::Intrinsic::ID multiply = llvm::Intrinsic::aarch64_neon_smull;
  if (triple.isARM()) multiply = llvm::Intrinsic::arm_neon_vmulls;
  for (const int half : {0, 1}) {
    const Expr left = splat(convert(a >> (16 * half), DType::kInt16), lanes);
    llvm::Value* right =
        ir().CreateShuffleVector(shorts(b), llvm::createStrideMask(half, 2, lanes));
    llvm::Value* products =
        ir().CreateIntrinsic(multiply, {sums.raw()->getType()}, {left.raw(), right});
    sums = sums + Expr(products, DType::kInt32);
  }
  return sums;
}

Expr add_dot_of_quads(Expr a, Expr b, Expr sums) {
  return {ir().CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpdpbusd_512, {},
                               {sums.raw(), splat(a, sums.lanes()).raw(), b.raw()}),
          DType::kInt32};
}

}  // namespace ingot::codegen
