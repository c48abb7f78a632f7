#include "kiln/inspect.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/compile.h"
#include "compiler/apply_lock.h"
#include "compiler/dump.h"
#include "compiler/gradient.h"
#include "compiler/language/library.h"
#include "compiler/pipeline.h"
#include "compiler/targets.h"
#include "ir/interpreter.h"
#include "plan/serialize.h"
#include "runtime/views.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln {
namespace {

using compiler::Compilation;
using compiler::run_pipeline;

std::string heading_of(const language::Signature& def) {
  std::vector<std::string> inputs;
  for (const auto& input : def.inputs) inputs.push_back(input.name + (input.optional ? "?" : ""));
  std::vector<std::string> params;
  for (const auto& [name, value] : def.parameters) params.push_back(value ? name + " = " + *value : name);
  return fmt::format("{}({}{}{}) -> {}", def.name, fmt::join(inputs, ", "), params.empty() ? "" : "; ",
                     fmt::join(params, ", "), fmt::join(def.outputs, ", "));
}

std::string text_of(Stage stage, const Compilation& compilation) {
  const Plan& plan = compilation.plan;
  std::vector<std::string> parts;
  switch (stage) {
    case Stage::tensor:
      return to_string(compilation.program);
    case Stage::groups:
      for (const ir::Group& group : compilation.fused.groups)
        parts.push_back(to_string(group, compilation.fused.program));
      break;
    case Stage::kernel:
      for (const kir::Kernel& kernel : compilation.kernels) parts.push_back(to_string(kernel));
      break;
    case Stage::opencl:
      return plan.source;
    case Stage::llvm:
      return codegen::llvm_ir(plan.source, plan.target);
    case Stage::ptx:
      return plan.code;
    case Stage::launch:
      return describe(plan);
  }
  return fmt::format("{}", fmt::join(parts, "\n"));
}

/// Makes the program read its inputs where they lie, and gives their addresses.
std::vector<const void*> attach(ir::Program& program, Tensors inputs) {
  const std::size_t expected = compiler::interface_of(program).inputs.size();
  const auto given = static_cast<std::size_t>(std::ranges::count_if(inputs, &TensorView::present));
  if (given != expected) refuse("{} takes {} here, but was given {}", program.name, counted(expected, "input"), given);
  std::vector<const void*> addresses;
  for (const TensorView& view : inputs) {
    if (!view.present()) continue;
    ir::Tensor& tensor = program.tensors[addresses.size()];
    runtime::Footprint::of(Device::open("cpu").driver(), view, tensor.name);
    if (view.dtype() != tensor.type.dtype || !std::ranges::equal(view.shape(), tensor.type.shape)) {
      refuse("{} is {}, but the spec says {}", tensor.name, to_string(view.type()), to_string(tensor.type));
    }
    tensor.type = ir::SizedType(view.type());
    addresses.push_back(runtime::Place::of(view.origin()).pointer());
  }
  return addresses;
}

}  // namespace

std::string_view version() { return KILN_VERSION; }

Signature signature(const Spec& spec) {
  const language::Signature def = compiler::gradient_signature(
      language::signature(spec.source, spec.file_name, spec.op), compiler::orders_of(spec));
  Signature result{.name = def.name, .text = heading_of(def), .outputs = def.outputs};
  for (const auto& input : def.inputs) result.inputs.push_back({input.name, input.optional});
  for (const auto& [name, value] : def.parameters) result.params.push_back({name, value.has_value()});
  if (spec.source.empty()) {
    const auto& entries = language::library_entries();
    result.description = std::ranges::find(entries, def.name, &language::LibraryEntry::name)->comment;
  }
  return result;
}

std::vector<Signature> library() {
  std::vector<Signature> signatures;
  for (const language::LibraryEntry& entry : language::library_entries()) {
    if (entry.is_def) signatures.push_back(signature({.op = entry.name}));
  }
  return signatures;
}

Interface infer(const Spec& spec) { return compiler::interface_of(run_pipeline(spec, {}, Stage::tensor).program); }

std::vector<std::vector<double>> reference(const Spec& spec, Tensors inputs) {
  ir::Program program = run_pipeline(spec, {}, Stage::tensor).program;
  ir::Interpreter interpreter(program, attach(program, inputs));
  std::vector<std::vector<double>> outputs;
  for (const ir::TensorId id : program.outputs) {
    std::vector<double>& values = outputs.emplace_back(program.tensors[id].type.elements());
    for (std::int64_t i = 0; i < std::ssize(values); ++i) values[i] = interpreter.expected(id, i);
  }
  return outputs;
}

std::string emit(const Spec& spec, const TargetName& target, Stage stage) {
  const Target resolved = compiler::target_named(target);
  if (stage == Stage::llvm && resolved.backend == Backend::opencl)
    refuse("the target opencl has no LLVM IR; use ptx or host");
  if (stage == Stage::ptx && resolved.backend != Backend::ptx) refuse("only the target ptx has PTX");
  return text_of(stage, run_pipeline(compiler::apply_lock(spec, resolved).spec, resolved, stage));
}

std::vector<EmittedFile> emit_all(const Spec& spec, const TargetName& target) {
  const Target resolved = compiler::target_named(target);
  const Spec locked = compiler::apply_lock(spec, resolved).spec;
  const Compilation compilation = run_pipeline(locked, resolved);
  std::vector<EmittedFile> files = compiler::files_of(locked, compilation.plan);
  const auto add = [&](std::string_view extension, Stage stage) {
    files.push_back({compiler::file_name(compilation.plan, extension), text_of(stage, compilation)});
  };
  add("tensor", Stage::tensor);
  add("groups", Stage::groups);
  add("kernel", Stage::kernel);
  if (compilation.plan.target.backend != Backend::opencl) add("ll", Stage::llvm);
  return files;
}

std::vector<std::vector<Schedule>> candidate_schedules(const Spec& spec, const Device& device) {
  Compilation compilation = run_pipeline(spec, device.driver().target(), Stage::groups);
  std::vector<std::vector<Schedule>> groups;
  for (compiler::Choice& choice : compilation.schedules) groups.push_back(std::move(choice.candidates));
  return groups;
}

}  // namespace kiln
