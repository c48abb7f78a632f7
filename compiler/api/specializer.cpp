#include "compiler/api/specializer.h"

#include <algorithm>
#include <cmath>

#include "compiler/pipeline.h"
#include "runtime/loaded_plan.h"
#include "runtime/sized_plan.h"
#include "support/error.h"
#include "templates/schedule.h"

namespace kiln::compiler {
namespace {

/// A size may take this many values, as it does in the layers of a network, and still be a constant of each kernel.
constexpr std::size_t kMostConstantValues = 6;
/// Tensors this many times larger or smaller than typical get another kernel, unless there are `kEnoughKernels`.
constexpr double kFarFromTypical = 16;
constexpr std::size_t kEnoughKernels = 3;
constexpr std::size_t kMostKernels = 128;

/// Views with the layouts of these tensors, and no memory.
std::vector<TensorView> layouts_of(const std::vector<TensorInfo>& tensors) {
  std::vector<TensorView> views;
  for (const auto& [name, type, same_as] : tensors)
    views.emplace_back(MemoryView{.offset = type.offset * size_of(type.dtype)}, type.dtype, type.shape, type.strides);
  return views;
}

/// Refuses tensors that the kernel does not take.
runtime::SizedPlan fit(const Kernel& kernel, const Interface& tensors) {
  const std::vector<TensorView> inputs = layouts_of(tensors.inputs);
  const std::vector<TensorView> outputs = layouts_of(tensors.outputs);
  const runtime::SizedPlan sized(*kernel.loaded().plan, inputs, outputs);
  sized.check(inputs, outputs);
  return sized;
}

/// The factor by which the tensors' sizes are off the kernel's typical ones. Infinite if it does not take them.
double distance(const Kernel& kernel, const Interface& tensors) {
  try {
    const runtime::SizedPlan sized = fit(kernel, tensors);
    double factor = 1;
    for (std::size_t i = 0; const RunTimeSize& size : kernel.sizes()) {
      const auto [low, high] = std::minmax({size.typical, sized.sizes()[i++]});
      factor *= low == 0 ? 1 : static_cast<double>(high) / static_cast<double>(low);
    }
    return factor;
  } catch (const UserError&) {
    return INFINITY;
  }
}

/// How many groups take less work than they spell out, as scans and scatters do.
std::size_t count_shortcuts(const Spec& spec, const Target& target) {
  const Compilation compilation = run_pipeline(spec, target, Stage::groups);
  std::size_t count = 0;
  for (std::size_t group = 0; const Choice& choice : compilation.schedules)
    count +=
        std::isfinite(templates::most_points(compilation.fused.groups[group++], choice.candidates.front())) ? 1 : 0;
  return count;
}

}  // namespace

SizedKernel Specializer::kernel_for(const Spec& spec, const Device& device) {
  const ir::Program program = run_pipeline(spec, {}, Stage::tensor).program;
  const Interface tensors = interface_of(program);
  const Kernel kernel = choose(spec, program.sizes, tensors, device);
  const runtime::SizedPlan sized = fit(kernel, tensors);
  return {kernel, tensors, sized.sizes(), sized.workspace_bytes()};
}

Kernel Specializer::choose(const Spec& spec, const std::vector<ir::Size>& sizes, const Interface& tensors,
                           const Device& device) {
  Family& family = family_of(tensors);
  std::unique_lock lock(family.mutex);
  Names restless;
  for (const auto& [name, value] : sizes) {
    std::set<std::int64_t>& seen = family.values[name];
    if (seen.size() <= kMostConstantValues) seen.insert(value.constant());
    // Strides say nothing of where a dimension of size 1 lies.
    if (value.constant() > 1 && seen.size() > kMostConstantValues) restless.push_back(name);
  }
  std::optional<Kernel> kernel = family.find(tensors, device);
  if (!kernel && !restless.empty()) kernel = family.generalize(spec, restless, device);
  if (kernel) return *kernel;
  if (!spec.dynamic.empty()) return family.keep(compile(spec, device));
  lock.unlock();
  return compile(spec, device);
}

Specializer::Family& Specializer::family_of(const Interface& tensors) {
  std::string key;
  for (const auto* list : {&tensors.inputs, &tensors.outputs}) {
    for (const auto& [name, type, same_as] : *list)
      key += fmt::format("{} {} {} {};", name, name_of(type.dtype), type.shape.size(), same_as);
  }
  const std::scoped_lock lock(mutex_);
  return families_[key];
}

std::optional<Kernel> Specializer::Family::find(const Interface& tensors, const Device& device) const {
  std::optional<Kernel> nearest;
  double least = INFINITY;
  std::size_t fitting = 0;
  for (const Kernel& kernel : general) {
    const double own = kernel.device() == device ? distance(kernel, tensors) : INFINITY;
    fitting += std::isfinite(own) ? 1 : 0;
    if (own < least) std::tie(nearest, least) = std::pair(kernel, own);
  }
  return least <= kFarFromTypical || fitting >= kEnoughKernels ? nearest : std::nullopt;
}

std::optional<Kernel> Specializer::Family::generalize(Spec spec, const Names& names, const Device& device) {
  if (refused.contains(names)) return std::nullopt;
  const Target& target = device.driver().target();
  try {
    const std::size_t shortcuts = count_shortcuts(spec, target);
    spec.dynamic.append_range(names);
    if (shortcuts == 0 || count_shortcuts(spec, target) >= shortcuts) return keep(compile(spec, device));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A device may lack the `f64` that arithmetic on sizes needs. Any other fault shows again without them.
  }
  refused.insert(names);
  return std::nullopt;
}

Kernel Specializer::Family::keep(Kernel kernel) {
  if (general.size() == kMostKernels) general.erase(general.begin());
  return general.emplace_back(std::move(kernel));
}

}  // namespace kiln::compiler
