#pragma once

#include <memory>
#include <string>

namespace llvm {
class LLVMContext;
class Module;
}  // namespace llvm

namespace kiln::codegen {

/// A processor, in LLVM's terms.
struct Machine {
  std::string triple;
  std::string processor;
  std::string features;
};

/// Clang's unoptimized translation of OpenCL C. `declarations` come first, in place of Clang's own OpenCL headers.
std::unique_ptr<llvm::Module> parse(const std::string& declarations, const std::string& source, const Machine& machine,
                                    llvm::LLVMContext& context);

}  // namespace kiln::codegen
