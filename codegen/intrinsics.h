#pragma once

namespace llvm {
class Module;
}  // namespace llvm

namespace kiln::codegen {

/// Tells LLVM what OpenCL C cannot say, or what Clang drops. Afterwards no `__kiln_` function is called, kernels carry
/// their launch bounds, and their `const restrict` parameters are read-only.
void lower_intrinsics(llvm::Module& module);

}  // namespace kiln::codegen
