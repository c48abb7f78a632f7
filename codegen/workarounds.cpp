#include "codegen/workarounds.h"

#include <fmt/core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

namespace kiln::codegen {

void keep_halves_widened(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      const auto* widening = llvm::dyn_cast<llvm::FPExtInst>(&instruction);
      if (widening == nullptr || !widening->getSrcTy()->getScalarType()->isHalfTy()) continue;
      llvm::CallInst* fence =
          llvm::IRBuilder<>(instruction.getNextNode()).CreateArithmeticFence(&instruction, instruction.getType());
      instruction.replaceUsesWithIf(fence, [&](const llvm::Use& use) { return use.getUser() != fence; });
    }
  }
}

void select_signed_bits(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
      const auto* conversion = llvm::dyn_cast<llvm::SIToFPInst>(&instruction);
      if (conversion == nullptr || !conversion->getSrcTy()->isIntOrIntVectorTy(1)) continue;
      const auto real = [&](double value) { return llvm::ConstantFP::get(instruction.getType(), value); };
      instruction.replaceAllUsesWith(
          llvm::IRBuilder<>(&instruction).CreateSelect(instruction.getOperand(0), real(-1), real(0)));
      instruction.eraseFromParent();
    }
  }
}

void join_before_widening(llvm::Module& module) {
  const auto boolean_in = [](llvm::Value* value) {
    const auto* widening = llvm::dyn_cast<llvm::ZExtInst>(value);
    return widening != nullptr && widening->getSrcTy()->isIntOrIntVectorTy(1) ? widening->getOperand(0) : nullptr;
  };
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
      auto* join = llvm::dyn_cast<llvm::BinaryOperator>(&instruction);
      if (join == nullptr || !join->isBitwiseLogicOp()) continue;
      llvm::Value* left = boolean_in(join->getOperand(0));
      llvm::Value* right = boolean_in(join->getOperand(1));
      if (left == nullptr || right == nullptr) continue;
      llvm::IRBuilder<> builder(join);
      join->replaceAllUsesWith(
          builder.CreateZExt(builder.CreateBinOp(join->getOpcode(), left, right), join->getType()));
      join->eraseFromParent();
    }
  }
}

std::string without_negations(std::string_view ptx) {
  std::string result;
  for (const llvm::StringRef line : llvm::split(llvm::StringRef(ptx).rtrim(), '\n')) {
    llvm::StringRef rest = line.ltrim();
    if (rest.consume_front("neg.s")) {
      const auto [bits, operands] = llvm::getToken(rest);
      result += fmt::format("\tnot.b{0}{1}\n\tadd.s{0} \t{2}, {2}, 1;\n", bits.str(), operands.str(),
                            operands.ltrim().split(',').first.str());
    } else {
      result.append(line) += '\n';
    }
  }
  return result;
}

}  // namespace kiln::codegen
