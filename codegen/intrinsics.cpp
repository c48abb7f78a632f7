#include "codegen/intrinsics.h"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/ConstantRange.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

namespace kiln::codegen {
namespace {

constexpr unsigned kSharedAddressSpace = 3;

unsigned constant_argument(const llvm::CallInst& call, unsigned place) {
  return llvm::cast<llvm::ConstantInt>(call.getArgOperand(place))->getZExtValue();
}

void annotate(llvm::Function& kernel, llvm::StringRef property, llvm::Constant* value) {
  llvm::LLVMContext& context = kernel.getContext();
  kernel.getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(
          llvm::MDNode::get(context, {llvm::ValueAsMetadata::get(&kernel), llvm::MDString::get(context, property),
                                      llvm::ValueAsMetadata::get(value)}));
}

/// (property, value)
void lower_annotate(llvm::CallInst& call) {
  llvm::StringRef property;
  llvm::getConstantStringInfo(call.getArgOperand(0), property);
  annotate(*call.getFunction(), property, llvm::cast<llvm::Constant>(call.getArgOperand(1)));
}

void lower_dynamic_local(llvm::CallInst& call) {
  constexpr const char* kName = "dynamic_local";
  llvm::Module& module = *call.getModule();
  llvm::Type* bytes = llvm::ArrayType::get(llvm::Type::getInt8Ty(call.getContext()), 0);
  call.replaceAllUsesWith(module.getOrInsertGlobal(kName, bytes, [&] {
    auto* memory = new llvm::GlobalVariable(module, bytes, false, llvm::GlobalValue::ExternalLinkage, nullptr, kName,
                                            nullptr, llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
    memory->setAlignment(llvm::Align(1024));
    return memory;
  }));
}

/// (lanes, element bytes, &mask, address, &value). Vectors pass by address to keep the C calling convention out of it.
template <bool kIsStore>
void lower_masked_access(llvm::CallInst& call) {
  llvm::IRBuilder<> builder(&call);
  const unsigned lanes = constant_argument(call, 0);
  const llvm::Align element(constant_argument(call, 1));
  llvm::Type* type = llvm::FixedVectorType::get(builder.getIntNTy(8 * element.value()), lanes);
  llvm::Value* mask = builder.CreateIsNeg(
      builder.CreateLoad(llvm::FixedVectorType::get(builder.getInt32Ty(), lanes), call.getArgOperand(2)));
  llvm::Value* address = call.getArgOperand(3);
  llvm::Value* value = call.getArgOperand(4);
  if (kIsStore) {
    builder.CreateMaskedStore(builder.CreateLoad(type, value), address, element, mask);
  } else {
    builder.CreateStore(builder.CreateMaskedLoad(type, address, element, mask, llvm::Constant::getNullValue(type)),
                        value);
  }
}

constexpr std::pair<const char*, void (*)(llvm::CallInst&)> kLowerings[] = {
    {"__kiln_annotate", lower_annotate},
    {"__kiln_dynamic_local", lower_dynamic_local},
    {"__kiln_masked_load", lower_masked_access<false>},
    {"__kiln_masked_store", lower_masked_access<true>},
};

void bound_threads(llvm::Function& kernel, const llvm::MDNode& size) {
  auto* threads = llvm::mdconst::extract<llvm::ConstantInt>(size.getOperand(0));
  annotate(kernel, "maxntidx", threads);
  llvm::Function* thread_id = kernel.getParent()->getFunction("llvm.nvvm.read.ptx.sreg.tid.x");
  if (thread_id == nullptr) return;
  for (llvm::User* user : thread_id->users()) {
    auto* call = llvm::cast<llvm::CallInst>(user);
    if (call->getFunction() == &kernel) call->addRangeRetAttr({llvm::APInt(32, 0), threads->getValue()});
  }
}

/// NVPTX then loads through the read-only cache.
void mark_read_only(llvm::Function& kernel) {
  const llvm::MDNode* qualifiers = kernel.getMetadata("kernel_arg_type_qual");
  for (llvm::Argument& argument : kernel.args()) {
    const llvm::StringRef words = llvm::cast<llvm::MDString>(qualifiers->getOperand(argument.getArgNo()))->getString();
    if (words.contains("const") && words.contains("restrict")) argument.addAttr(llvm::Attribute::ReadOnly);
  }
}

}  // namespace

void lower_intrinsics(llvm::Module& module) {
  for (const auto& [name, lower] : kLowerings) {
    llvm::Function* function = module.getFunction(name);
    if (function == nullptr) continue;
    for (llvm::User* user : llvm::make_early_inc_range(function->users())) {
      auto* call = llvm::cast<llvm::CallInst>(user);
      lower(*call);
      call->eraseFromParent();
    }
    function->eraseFromParent();
  }
  for (llvm::Function& function : module) {
    const llvm::MDNode* size = function.getMetadata("reqd_work_group_size");
    if (size == nullptr) continue;
    bound_threads(function, *size);
    mark_read_only(function);
  }
}

}  // namespace kiln::codegen
