#pragma once

#include <string>
#include <string_view>

namespace llvm {
class Module;
}  // namespace llvm

// Ways around the faults of the compilers below kiln.
namespace kiln::codegen {

/// Hides which reals were `f16`. LLVM would compare and select them as such, which most CPUs do one lane at a time.
void keep_halves_widened(llvm::Module& module);

/// Makes a selection of each conversion from a signed bit to a real, for which NVPTX in LLVM 19 gives 1 instead of -1.
void select_signed_bits(llvm::Module& module);

/// Leaves no bitwise operation on two widened booleans. NVIDIA's assembler turns those back into operations on
/// predicates, and sometimes negates the wrong ones.
void join_before_widening(llvm::Module& module);

/// Spells each negation of an integer as a complement plus 1. NVIDIA's assembler for sm_90 and later fuses two `min`s
/// or `max`es into one instruction, and then drops the `neg` of its middle operand.
std::string without_negations(std::string_view ptx);

}  // namespace kiln::codegen
