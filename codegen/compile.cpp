#include "codegen/compile.h"

#include <llvm-c/Target.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/IPO/AlwaysInliner.h>
#include <llvm/Transforms/IPO/GlobalDCE.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LoopPassManager.h>
#include <llvm/Transforms/Scalar/LoopRotation.h>
#include <llvm/Transforms/Scalar/LoopUnrollPass.h>
#include <llvm/Transforms/Scalar/LowerExpectIntrinsic.h>
#include <llvm/Transforms/Scalar/SROA.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>

#include <mutex>
#include <new>

#include "codegen/frontend.h"
#include "codegen/interleaving.h"
#include "codegen/intrinsics.h"
#include "codegen/standard_library.h"
#include "codegen/workarounds.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

/// The lowest version of PTX that has an architecture and the instructions that kiln uses on it, and so the oldest
/// driver that will do.
constexpr std::pair<std::string_view, const char*> kPtxVersions[] = {
    {"sm_70", "+ptx60"}, {"sm_72", "+ptx61"}, {"sm_75", "+ptx65"}, {"sm_80", "+ptx75"},  {"sm_86", "+ptx75"},
    {"sm_87", "+ptx75"}, {"sm_89", "+ptx78"}, {"sm_90", "+ptx78"}, {"sm_90a", "+ptx80"},
};

Machine machine_of(const Target& target) {
  if (target.backend == Backend::host) {
    if (target.architecture == "aarch64") return {"aarch64-unknown-linux-gnu", "generic", "+neon"};
    return {"x86_64-unknown-linux-gnu", target.architecture, ""};
  }
  for (const auto& [architecture, version] : kPtxVersions)
    if (architecture == target.architecture) return {"nvptx64-nvidia-cuda", target.architecture, version};
  refuse("there is no PTX for the architecture '{}': kiln knows {} to {}", target.architecture, kPtxVersions[0].first,
         std::rbegin(kPtxVersions)->first);
}

/// Left to itself, LLVM ends the process. It is built without exceptions, so one that passes through it leaks what it
/// was working on. This copy of LLVM is kiln's own, and no other in the process sees these handlers.
void throw_in_place_of_aborting() {
  llvm::install_fatal_error_handler([](void*, const char* why, bool) { internal_error(fmt::format("LLVM: {}", why)); });
  llvm::install_bad_alloc_error_handler([](void*, const char*, bool) { throw std::bad_alloc(); });
}

/// Appends an error to a string, in place of printing it and exiting. Warnings and remarks are dropped.
void log_error(const llvm::DiagnosticInfo* diagnostic, void* log) {
  if (diagnostic->getSeverity() != llvm::DS_Error) return;
  llvm::raw_string_ostream stream(*static_cast<std::string*>(log));
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
}

std::unique_ptr<llvm::TargetMachine> create_target_machine(const Machine& machine) {
  static std::once_flag once;
  std::call_once(once, [] {
    throw_in_place_of_aborting();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeNativeTarget();
    LLVMInitializeNativeAsmPrinter();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(machine.triple, error);
  if (target == nullptr) refuse("this build of kiln cannot generate code for {}", machine.triple);
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(machine.triple, machine.processor, machine.features, {}, llvm::Reloc::PIC_));
}

void set_attributes(llvm::Module& module, const Target& target) {
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    if (function.hasLocalLinkage() && !function.hasFnAttribute(llvm::Attribute::NoInline))
      function.addFnAttr(llvm::Attribute::AlwaysInline);
    if (target.backend != Backend::host) continue;
    // LLVM would otherwise halve the vectors of AVX-512.
    for (const char* width : {"prefer-vector-width", "min-legal-vector-width"})
      function.addFnAttr(width, std::to_string(8 * target.vector_bytes));
  }
}

/// The generator has already folded, shared and hoisted, so this only removes what C and the helpers added.
llvm::ModulePassManager pipeline() {
  llvm::FunctionPassManager each_helper;
  each_helper.addPass(llvm::LowerExpectIntrinsicPass());
  each_helper.addPass(llvm::SROAPass(llvm::SROAOptions::ModifyCFG));
  each_helper.addPass(llvm::SimplifyCFGPass());

  llvm::FunctionPassManager each_kernel;
  each_kernel.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LoopRotatePass()));
  each_kernel.addPass(llvm::LoopUnrollPass(llvm::LoopUnrollOptions(2, /*OnlyWhenForced=*/true)));
  each_kernel.addPass(llvm::SROAPass(llvm::SROAOptions::ModifyCFG));
  each_kernel.addPass(llvm::EarlyCSEPass());
  each_kernel.addPass(llvm::InstCombinePass());
  each_kernel.addPass(llvm::SimplifyCFGPass());

  llvm::ModulePassManager passes;
  passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(each_helper)));
  passes.addPass(llvm::AlwaysInlinerPass(/*InsertLifetime=*/false));
  passes.addPass(llvm::GlobalDCEPass());
  passes.addPass(llvm::createModuleToFunctionPassAdaptor(std::move(each_kernel)));
  return passes;
}

/// One file on its way through LLVM. It shares nothing with any other.
class Compilation {
 public:
  Compilation(const std::string& source, const Target& target) {
    const Machine machine = machine_of(target);
    machine_ = create_target_machine(machine);
    module_ = parse(standard_library(target.backend, source), source, machine, context_);
    context_.setDiagnosticHandlerCallBack(log_error, &errors_);
    lower_intrinsics(*module_);
    if (target.backend == Backend::host) keep_halves_widened(*module_);
    set_attributes(*module_, target);
    optimize();
    if (target.backend == Backend::host) interleaver_.interleave(*module_);
    if (target.backend == Backend::ptx) select_signed_bits(*module_);
    if (target.backend == Backend::ptx) join_before_widening(*module_);
    context_.setOptPassGate(interleaver_);
  }

  std::string ir() const {
    std::string text;
    llvm::raw_string_ostream(text) << *module_;
    return text;
  }

  std::string emit(llvm::CodeGenFileType kind) {
    llvm::SmallString<0> code;
    llvm::raw_svector_ostream stream(code);
    llvm::legacy::PassManager passes;
    ensure(!machine_->addPassesToEmitFile(passes, stream, nullptr, kind), "LLVM cannot emit code for this target");
    passes.run(*module_);
    if (!errors_.empty()) internal_error("LLVM: " + errors_);
    return std::string(code);
  }

 private:
  void optimize() {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager components;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine_.get());
    builder.registerModuleAnalyses(modules);
    builder.registerFunctionAnalyses(functions);
    builder.registerLoopAnalyses(loops);
    builder.crossRegisterProxies(loops, functions, components, modules);
    pipeline().run(*module_, modules);
  }

  std::string errors_;
  Interleaver interleaver_;
  llvm::LLVMContext context_;
  std::unique_ptr<llvm::TargetMachine> machine_;
  std::unique_ptr<llvm::Module> module_;
};

}  // namespace

std::string compile(const std::string& source, const Target& target) {
  if (target.backend == Backend::opencl) return {};
  Compilation compilation(source, target);
  if (target.backend == Backend::host) return compilation.emit(llvm::CodeGenFileType::ObjectFile);
  return without_negations(compilation.emit(llvm::CodeGenFileType::AssemblyFile));
}

std::string llvm_ir(const std::string& source, const Target& target) { return Compilation(source, target).ir(); }

}  // namespace kiln::codegen
