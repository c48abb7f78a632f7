#include "codegen/frontend.h"

#include <clang/CodeGen/CodeGenAction.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/TextDiagnosticPrinter.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/IR/Module.h>

#include "support/error.h"

namespace kiln::codegen {

std::unique_ptr<llvm::Module> parse(const std::string& declarations, const std::string& source, const Machine& machine,
                                    llvm::LLVMContext& context) {
  constexpr const char* kFile = "kernel.cl";
  // clang-format off
  std::vector<const char*> arguments = {
      "-triple", machine.triple.c_str(), "-target-cpu", machine.processor.c_str(),
      "-x", "cl", "-cl-std=CL1.2", "-cl-ext=+cl_khr_fp16,+cl_khr_fp64", "-nostdsysteminc", "-nobuiltininc", "-undef",
      "-fwrapv", "-ffp-contract=on", "-relaxed-aliasing", "-pic-level", "2", "-fno-plt",
      "-O1", "-disable-llvm-passes", "-disable-llvm-verifier", "-disable-lifetime-markers", "-discard-value-names",
      "-w", "-ferror-limit", "3", kFile};
  // clang-format on
  if (!machine.features.empty()) arguments.insert(arguments.end(), {"-target-feature", machine.features.c_str()});

  std::string log;
  llvm::raw_string_ostream log_stream(log);
  clang::CompilerInstance clang;
  clang.createDiagnostics(new clang::TextDiagnosticPrinter(log_stream, new clang::DiagnosticOptions));
  clang.setVerboseOutputStream(log_stream);
  clang::CompilerInvocation::CreateFromArgs(clang.getInvocation(), arguments, clang.getDiagnostics());
  clang.getDiagnostics().setIgnoreAllWarnings(true);
  const std::string text = declarations + "#line 1\n" + source;
  clang.getPreprocessorOpts().addRemappedFile(kFile, llvm::MemoryBuffer::getMemBuffer(text).release());
  clang::EmitLLVMOnlyAction action(&context);
  if (!clang.ExecuteAction(action)) internal_error("Clang refuses the generated code:\n" + log);
  return action.takeModule();
}

}  // namespace kiln::codegen
