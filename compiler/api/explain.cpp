#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/apply_lock.h"
#include "compiler/pipeline.h"
#include "kiln/inspect.hpp"
#include "runtime/loaded_plan.h"
#include "templates/schedule.h"

namespace kiln {
namespace {

/// An element that a broadcast repeats is counted once.
std::int64_t bytes_of(const TensorType& type) {
  return std::min(type.elements(), type.highest() - type.lowest() + 1) * size_of(type.dtype);
}

bool is_arithmetic(const ir::Expr& expr) {
  const auto* apply = expr.as<ir::Apply>();
  return apply != nullptr && apply->op != ir::Operator::select && apply->op != ir::Operator::cast &&
         apply->op != ir::Operator::convert;
}

/// Each operation on reals, once for every value of the indices that it depends on.
std::int64_t flops_of(const ir::Group& group, const std::vector<ir::Expr>& nodes, double most_points) {
  std::set<ir::Variable> indices(group.domain.begin(), group.domain.end());
  if (group.totals) indices.insert_range(group.totals->group.domain);
  for (const ir::Expr& node : nodes) {
    if (const auto* reduce = node.as<ir::Reduce>()) indices.insert_range(reduce->variables);
  }
  const auto points = [&](const std::vector<ir::Variable>& variables) {
    double count = 1;
    for (const ir::Variable& variable : variables) {
      if (indices.contains(variable)) count *= static_cast<double>(variable.extent());
    }
    return count;
  };
  double flops = 0;
  for (const ir::Expr& node : nodes) {
    if (!is_real(node.type())) continue;
    if (const auto* reduce = node.as<ir::Reduce>()) {
      flops += std::min(points(node.free_variables()) * points(reduce->variables), most_points);
    }
    if (is_arithmetic(node)) flops += std::min(points(node.free_variables()), most_points);
  }
  return static_cast<std::int64_t>(std::min(flops, 0x1p56));
}

std::string note_on_totals(const ir::Totals& totals, const ir::Program& program, bool in_one_pass) {
  std::vector<std::string> names;
  for (const ir::Store& store : totals.group.stores) names.push_back(program.tensors[store.tensor].name);
  return fmt::format("totals, reduced {}: {}", in_one_pass ? "in the same pass" : "afterwards, from memory",
                     fmt::join(names, ", "));
}

Explanation::Group explain_group(const ir::Group& group, const ir::Program& program, const compiler::Choice& choice) {
  Explanation::Group result{
      .notes = group.notes, .schedule = choice.candidates.front(), .schedule_origin = choice.origin};
  std::vector<ir::Expr> values;
  std::set<ir::TensorId> touched;
  const bool in_one_pass = templates::makes_totals(result.schedule);
  const std::vector<ir::TensorId> unstored = in_one_pass ? group.totals->handed : std::vector<ir::TensorId>();
  for (const ir::Store& store : all_stores(group)) {
    if (std::ranges::contains(unstored, store.tensor)) continue;
    result.stores.push_back(program.tensors[store.tensor].name);
    values.push_back(store.value);
    touched.insert(store.tensor);
  }
  const std::vector<ir::Expr> nodes = ir::post_order(values);
  for (const ir::Expr& node : nodes) {
    if (const auto* access = node.as<ir::Access>()) touched.insert(access->tensor);
  }
  for (const ir::TensorId tensor : unstored) touched.erase(tensor);
  for (const ir::TensorId tensor : touched) result.bytes += bytes_of(program.tensors[tensor].type);
  if (group.totals) result.notes.push_back(note_on_totals(*group.totals, program, in_one_pass));
  result.flops = flops_of(group, nodes, templates::most_points(group, choice.candidates.front()));
  return result;
}

}  // namespace

Explanation explain(const Spec& given, const Device& device) {
  const auto [spec, origin] = compiler::apply_lock(given, device.driver().target(), device.info().name);
  const compiler::Compilation compilation = compiler::run_pipeline(spec, device.driver().target(), Stage::kernel);
  const Plan& plan = compilation.plan;
  Explanation result{
      .op = plan.name, .tensors = {plan.inputs, plan.outputs}, .workspace_bytes = plan.typical_workspace_bytes()};
  for (const auto* tensors : {&plan.inputs, &plan.outputs}) {
    for (const TensorInfo& tensor : *tensors) result.bytes += bytes_of(tensor.type);
  }
  const auto& [program, groups] = compilation.fused;
  for (std::size_t group = 0; group < groups.size(); ++group) {
    result.groups.push_back(explain_group(groups[group], program, compilation.schedules[group]));
    if (!origin.empty()) result.groups.back().schedule_origin = origin;
    result.flops += result.groups.back().flops;
  }
  const Kernel kernel = compile(spec, device);
  for (std::size_t i = 0; i < plan.launches.size(); ++i) {
    const Launch& launch = plan.launches[i];
    const runtime::Resources resources = kernel.loaded().executable->resources(i);
    result.groups[compilation.group_of_kernel[i]].launches.push_back(
        {launch.kernel, launch.grid.groups, launch.grid.threads, resources.local_bytes, resources.registers});
  }
  return result;
}

}  // namespace kiln
