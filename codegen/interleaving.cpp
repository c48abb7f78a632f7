#include "codegen/interleaving.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <algorithm>
#include <map>
#include <vector>

#include "support/arithmetic.h"

namespace kiln::codegen {
namespace {

/// A loop that carries more sums than this has work enough at hand, and no registers to spare.
constexpr int kMostCarried = 4;
/// Steps of Horner's rule in a row, which only a math function has.
constexpr int kShortestChain = 3;

bool carries_many_sums(const llvm::BasicBlock& block) {
  return llvm::count_if(block.phis(), [](const llvm::PHINode& phi) { return phi.getType()->isVectorTy(); }) >
         kMostCarried;
}

bool has_polynomial(const llvm::BasicBlock& block) {
  return llvm::any_of(block, [](const llvm::Instruction& last) {
    const llvm::Value* step = &last;
    for (int count = 0; count < kShortestChain; ++count) {
      const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(step);
      if (call == nullptr || call->getIntrinsicID() != llvm::Intrinsic::fmuladd) return false;
      step = call->getArgOperand(0);
    }
    return true;
  });
}

/// An instruction is in the chain of the last vector that it depends on to be loaded.
struct Place {
  int chain = 0;
  int64_t step = 0;
};

bool starts_chain(const llvm::Instruction& instruction) {
  return instruction.mayReadFromMemory() && instruction.getType()->isVectorTy();
}

/// How many chains run side by side: all of a few, or else as many as have room in the registers.
int64_t batch_size(const llvm::BasicBlock& block) {
  constexpr int kMostInOneBatch = 8;
  constexpr int kUsualBatch = 6;
  const int64_t chains = llvm::count_if(block, starts_chain);
  return chains <= kMostInOneBatch ? kMostInOneBatch : ceil_div(chains, ceil_div(chains, kUsualBatch));
}

/// Takes the first step of each chain in a batch, then each one's second, and so on. Accesses to memory keep their
/// order.
void take_chains_in_turn(llvm::BasicBlock& block) {
  const int64_t batch = batch_size(block);
  const auto longest = static_cast<int64_t>(block.size());
  llvm::DenseMap<const llvm::Value*, Place> places;
  std::vector<int64_t> next_steps = {0};
  std::multimap<int64_t, llvm::Instruction*> by_step;
  int64_t last_access = 0;
  for (llvm::Instruction& instruction :
       llvm::make_range(block.getFirstNonPHIIt(), block.getTerminator()->getIterator())) {
    Place place;
    for (const llvm::Value* operand : instruction.operands()) {
      const Place source = places.lookup(operand);
      place = {std::max(place.chain, source.chain), std::max(place.step, source.step)};
    }
    if (starts_chain(instruction)) {
      place.chain = static_cast<int>(next_steps.size());
      next_steps.push_back((place.chain - 1) / batch * longest);
    }
    if (place.chain > 0) place.step = std::max(place.step, next_steps[place.chain]++);
    if (instruction.mayReadOrWriteMemory()) place.step = last_access = std::max(place.step, last_access);
    places[&instruction] = place;
    by_step.emplace(place.step, &instruction);
  }
  for (const auto& [step, instruction] : by_step) instruction->moveBefore(block.getTerminator());
}

}  // namespace

void Interleaver::interleave(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (llvm::any_of(function, carries_many_sums)) continue;
    for (llvm::BasicBlock& block : function) {
      if (!has_polynomial(block)) continue;
      take_chains_in_turn(block);
      changed_.insert("function (" + function.getName().str() + ")");
    }
  }
}

bool Interleaver::shouldRunPass(llvm::StringRef pass, llvm::StringRef subject) {
  const bool needs_registers = pass == "Machine Instruction Scheduler" || pass.ends_with("Loop Invariant Code Motion");
  return !needs_registers || !changed_.contains(std::string_view(subject));
}

}  // namespace kiln::codegen
