#pragma once

namespace llvm {
class Module;
}  // namespace llvm

namespace kiln::codegen {

/// Tells LLVM what OpenCL C cannot say, or what Clang drops. Afterwards no `__kiln_` function is called, kernels carry
/// their launch bounds, and their `const restrict` parameters are read-only.
void lower_intrinsics(llvm::Module& module);

/// Hides which reals were `f16`. LLVM would compare and select them as such, which most CPUs do one lane at a time.
void keep_halves_widened(llvm::Module& module);

/// Makes a selection of each conversion from a signed bit to a real, for which NVPTX in LLVM 19 gives 1 instead of -1.
void select_signed_bits(llvm::Module& module);

/// Leaves no bitwise operation on two widened booleans. NVIDIA's assembler turns those back into operations on
/// predicates, and sometimes negates the wrong ones.
void join_before_widening(llvm::Module& module);

}  // namespace kiln::codegen
