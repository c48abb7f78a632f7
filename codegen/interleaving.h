#pragma once

#include <llvm/IR/OptBisect.h>

#include <set>
#include <string>

namespace llvm {
class Module;
}

namespace kiln::codegen {

/// A math function is one long chain of arithmetic, and a CPU cannot look far enough past it to start on the next. This
/// puts such chains side by side, step for step. As a context's gate, it then keeps LLVM's scheduler, which would save
/// registers by taking them one after another again, off the functions that it has changed.
class Interleaver final : public llvm::OptPassGate {
 public:
  void interleave(llvm::Module& module);

  bool isEnabled() const override { return !changed_.empty(); }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef subject) override;

 private:
  std::set<std::string, std::less<>> changed_;  ///< As LLVM describes a function to a gate.
};

}  // namespace kiln::codegen
