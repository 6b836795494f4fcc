#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/SaveAndRestore.h>

#include "codegen/lang_state.h"

namespace ingot::codegen {
namespace {

thread_local llvm::IRBuilder<>* current_builder = nullptr;

llvm::Function* current_function() { return ir().GetInsertBlock()->getParent(); }

llvm::BasicBlock* new_block(const char* name) {
  return llvm::BasicBlock::Create(ir().getContext(), name, current_function());
}

llvm::FunctionType* function_type(const llvm::Module& module, const Signature& signature) {
  llvm::LLVMContext& context = module.getContext();
  const auto type_of = [&](CType type) -> llvm::Type* {
    if (type == CType::kVoid) return llvm::Type::getVoidTy(context);
    if (type == CType::kPointer) return llvm::PointerType::getUnqual(context);
    return type == CType::kWord ? module.getDataLayout().getIntPtrType(context)
                                : llvm::Type::getInt64Ty(context);
  };
  return llvm::FunctionType::get(type_of(signature.result),
                                 llvm::to_vector(llvm::map_range(signature.parameters, type_of)),
                                 /*isVarArg=*/false);
}

}  // namespace

llvm::IRBuilder<>& ir() { return *current_builder; }

void when(Expr condition, const Block& then, const Block& otherwise) {
  if (const auto known = condition.constant()) {
    const Block& chosen = *known != 0 ? then : otherwise;
    if (chosen) chosen();
    return;
  }
  llvm::BasicBlock* yes = new_block("then");
  llvm::BasicBlock* no = new_block("else");
  llvm::BasicBlock* after = new_block("after");
  ir().CreateCondBr(condition.raw(), yes, no);
  for (const auto& [block, body] : {std::pair(yes, &then), std::pair(no, &otherwise)}) {
    ir().SetInsertPoint(block);
    if (*body) (*body)();
    ir().CreateBr(after);
  }
  ir().SetInsertPoint(after);
}

void return_if(Expr condition, const Block& before) {
  if (condition.constant() == 0) return;
  llvm::BasicBlock* leave = new_block("leave");
  llvm::BasicBlock* stay = new_block("stay");
  ir().CreateCondBr(condition.raw(), leave, stay,
                    llvm::MDBuilder(ir().getContext()).createUnlikelyBranchWeights());
  ir().SetInsertPoint(leave);
  if (before) before();
  ir().CreateRetVoid();
  ir().SetInsertPoint(stay);
}

void while_loop(const std::function<Expr()>& condition, const Block& body) {
  llvm::BasicBlock* inside = new_block("loop");
  llvm::BasicBlock* after = new_block("after");
  // Tested at the bottom, so that an iteration takes one branch.
  ir().CreateCondBr(condition().raw(), inside, after);
  ir().SetInsertPoint(inside);
  body();
  ir().CreateCondBr(condition().raw(), inside, after);
  ir().SetInsertPoint(after);
}

void loop(Expr begin, Expr end, Expr step, const std::function<void(Expr)>& body) {
  if ((begin < end).constant() == 0) return;
  if ((begin + step < end).constant() == 0) {
    body({begin.raw(), begin.dtype()});
    return;
  }
  const Var index(begin);
  while_loop([&] { return index.get() < end; },
             [&] {
               body(index.get());
               index.set({ir().CreateNSWAdd(index.get().raw(), step.raw()), DType::kInt64});
             });
}

void at_entry(const Block& block) {
  const llvm::IRBuilderBase::InsertPointGuard guard(ir());
  ir().SetInsertPoint(current_function()->getEntryBlock().getTerminator());
  block();
}

Ptr call(Ptr address, const Signature& signature, const std::vector<Argument>& arguments) {
  llvm::FunctionType* type = function_type(*current_function()->getParent(), signature);
  std::vector<llvm::Value*> values;
  for (const auto& [argument, parameter] : llvm::zip_equal(arguments, type->params())) {
    values.push_back(parameter->isPointerTy() ? argument.raw
                                              : ir().CreateTrunc(argument.raw, parameter));
  }
  llvm::Value* result = ir().CreateCall(type, address.raw(), values);
  return signature.result == CType::kPointer ? Ptr(result, DType::kUInt8) : null_pointer();
}

Ptr define(llvm::Module& module, std::string_view name, const std::vector<CType>& parameters,
           const std::function<void(const std::vector<Argument>&)>& body, bool exported) {
  llvm::Function* function = llvm::Function::Create(
      function_type(module, {CType::kVoid, parameters}),
      exported ? llvm::Function::ExternalLinkage : llvm::Function::InternalLinkage, name, module);
  llvm::IRBuilder<> builder(llvm::BasicBlock::Create(module.getContext(), "entry", function));
  const llvm::SaveAndRestore scope(current_builder, &builder);

  std::vector<Argument> arguments;
  for (llvm::Argument& parameter : function->args()) {
    if (parameter.getType()->isPointerTy()) {
      arguments.emplace_back(Ptr(&parameter, DType::kUInt8));
    } else {
      arguments.emplace_back(
          Expr(builder.CreateSExt(&parameter, builder.getInt64Ty()), DType::kInt64));
    }
  }
  llvm::BasicBlock* start = new_block("start");
  builder.CreateBr(start);
  builder.SetInsertPoint(start);
  body(arguments);
  builder.CreateRetVoid();
  return {function, DType::kUInt8};
}

}  // namespace ingot::codegen
