#include "compiler/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "codegen/compile.h"
#include "codegen/opencl_c.h"
#include "compiler/gradient.h"
#include "compiler/language/bind.h"
#include "compiler/passes/fuse.h"
#include "compiler/passes/solve_constraints.h"
#include "compiler/sizing.h"
#include "support/error.h"
#include "templates/schedule.h"

namespace kiln::compiler {
namespace {

ir::Program bind(const Spec& spec, language::Dynamic dynamic = {});
void at_highest_limit(const Spec& spec, const ir::Program& typical,
                      const std::function<void(const ir::Program&)>& work);
void lower_groups(const Spec& spec, const Target& target, const ir::Program& general, Compilation& result);
std::string heading(const Spec& spec, const Compilation& result);

}  // namespace

Compilation run_pipeline(const Spec& spec, const Target& target, Stage last) {
  Compilation result;
  result.program = bind(spec);
  if (last == Stage::tensor) return result;

  at_highest_limit(spec, result.program, [&](const ir::Program& general) {
    result.fused = passes::fuse(passes::solve_constraints(general));
    result.schedules = choose_schedules(spec, result.fused, target);
    if (last > Stage::groups) lower_groups(spec, target, general, result);
  });
  if (last <= Stage::kernel) return result;

  result.plan.source = codegen::print_opencl_c(result.kernels, target, heading(spec, result));
  if (last <= Stage::llvm) return result;

  result.plan.code = codegen::compile(result.plan.source, target);
  return result;
}

Interface interface_of(const ir::Program& program) {
  Interface tensors;
  for (const ir::Tensor& tensor : program.tensors) {
    if (tensor.role == ir::Role::input) tensors.inputs.push_back({tensor.name, tensor.type});
  }
  for (const ir::TensorId id : program.outputs) {
    const ir::Tensor& tensor = program.tensors[id];
    tensors.outputs.push_back({tensor.name, tensor.type, tensor.same_as.value_or(-1)});
  }
  return tensors;
}

namespace {

ir::Program bind(const Spec& spec, language::Dynamic dynamic) {
  language::Request request{.source = spec.source, .file_name = spec.file_name, .op = spec.op, .tensors = spec.tensors};
  for (const auto& [name, value] : spec.params) request.params[name] = value.source();
  request.dynamic = std::move(dynamic);
  const passes::Orders orders = orders_of(spec);
  return orders.empty() ? language::bind(request) : bind_gradient(request, orders);
}

/// Runs `work` on the program with its run-time sizes, if it has any. They get the highest limit at which every address
/// fits in 64 bits.
void at_highest_limit(const Spec& spec, const ir::Program& typical,
                      const std::function<void(const ir::Program&)>& work) {
  if (spec.dynamic.empty()) return work(typical);
  for (int64_t limit = language::kMaxRunTimeSize;; limit /= 2) {
    try {
      return work(bind(spec, {spec.dynamic, limit}));
    } catch (const ir::IndexOverflow&) {
      if (limit == 1) throw;
    }
  }
}

Launch launch_of(const kir::Kernel& kernel, const Target& target, Sizing& sizing) {
  Launch launch{.kernel = kernel.name, .grid = codegen::launch_grid(kernel, target), .maps = kernel.maps};
  for (const kir::Buffer& buffer : kernel.buffers) {
    if (buffer.space == kir::Space::global) launch.arguments.push_back(buffer.argument);
  }
  for (const std::string& size : kernel.sizes) launch.sizes.push_back(number_of(size, sizing));
  launch.bricks = formula_of(kernel.bricks, sizing);
  if (const int64_t most = templates::kMostGroups / kernel.grid.groups;
      kernel.bricks.range().high > std::max<int64_t>(most, 1)) {
    sizing.requirements.push_back(
        {formula_of(most - kernel.bricks, sizing), "the sizes are too far above the typical ones for one launch"});
  }
  return launch;
}

/// Fills in the kernels, and all of the plan but its code.
void lower_groups(const Spec& spec, const Target& target, const ir::Program& general, Compilation& result) {
  const ir::FusedProgram& fused = result.fused;
  auto [inputs, outputs] = interface_of(result.program);
  Plan& plan = result.plan;
  plan = {.name = result.program.name, .target = target, .inputs = std::move(inputs), .outputs = std::move(outputs)};
  plan.sizing = sizing_of(general, result.program);
  result.kernels.clear();
  result.group_of_kernel.clear();
  templates::Memory memory(fused);
  for (std::size_t group = 0; group < fused.groups.size(); ++group) {
    // The prefix keeps a def from taking the name of one of OpenCL C's own functions.
    const std::string name = "kiln_" + plan.name + (fused.groups.size() > 1 ? fmt::format("_{}", group) : "");
    const Schedule& schedule = result.schedules[group].candidates.front();
    for (kir::Kernel& kernel : templates::lower(problem_of(spec, fused, group, target), schedule, name, memory)) {
      plan.launches.push_back(launch_of(kernel, target, plan.sizing));
      result.kernels.push_back(std::move(kernel));
      result.group_of_kernel.push_back(group);
    }
  }
  plan.workspace_bytes = memory.workspace_bytes();
  for (const auto& [offset, bytes] : memory.growths())
    plan.sizing.growths.push_back({offset, formula_of(bytes, plan.sizing)});
}

/// As kiln source, with its calls inlined, unless that is too long to help a reader.
std::string listing(const ir::Program& program) {
  constexpr std::size_t kMostNodes = 200;
  constexpr std::size_t kMostCharacters = 4000;
  std::vector<ir::Expr> values;
  for (const ir::Tensor& tensor : program.tensors) {
    if (tensor.definition) values.push_back(tensor.definition->value);
  }
  const std::string text = ir::post_order(values).size() <= kMostNodes ? "\n\n" + to_string(program) : "";
  return text.size() <= kMostCharacters ? text : "";
}

std::string heading(const Spec& spec, const Compilation& result) {
  std::string text = fmt::format("{}, generated by kiln", result.plan.name);
  for (const auto* tensors : {&result.plan.inputs, &result.plan.outputs}) {
    for (const TensorInfo& tensor : *tensors) text += fmt::format("\n  {}: {}", tensor.name, to_string(tensor.type));
  }
  for (const Sizing::Size& size : result.plan.sizing.sizes)
    text += fmt::format("\n  {} is typically {}, and at most {}", size.name, size.typical, size.limit);
  for (const auto& [name, value] : spec.params) text += fmt::format("\n  {} = {}", name, value.source());
  return text + listing(result.program);
}

}  // namespace
}  // namespace kiln::compiler
