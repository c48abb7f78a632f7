#include "templates/schedule.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>

#include "support/error.h"
#include "support/names.h"
#include "templates/bricks.h"
#include "templates/templates.h"
#include "templates/tolerance.h"

namespace kiln::templates {
namespace {

/// The most particular come first: the first that matches a group is its default.
constexpr std::array kTemplates = {&kScan,    &kScatter, &kContraction, &kDiagonal, &kBlocked, &kTotals,
                                   &kColumns, &kRows,    &kWindow,      &kReduce,   &kMap};

const Template& template_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Template* one : kTemplates) {
    if (one->name == name) return *one;
    names.push_back(one->name);
  }
  refuse("there is no template called {}; there are {}", name, fmt::join(names, ", "));
}

std::string to_string(const Knobs& knobs) {
  std::vector<std::string> settings;
  for (const auto& [name, value] : knobs) settings.push_back(fmt::format("{} = {}", name, value));
  return fmt::to_string(fmt::join(settings, ", "));
}

const std::string& result_name(const Problem& problem) {
  return problem.program.tensors[problem.group.stores.back().tensor].name;
}

/// Nothing if the template does not match.
std::optional<std::vector<Knobs>> candidates_of(const Template& one, const Problem& problem, const Knobs& fixed) {
  const auto list = [&](const Problem& given) {
    return one.matches(given) ? std::optional(one.candidates(given, fixed)) : std::nullopt;
  };
  if (!has_dynamic_variables(problem.group)) return list(problem);
  const std::optional<Bricks> bricks = Bricks::of(problem, one);
  return bricks ? list(bricks->problem()) : std::nullopt;
}

Steps steps_of(const Problem& problem, const Schedule& schedule, Memory& memory) {
  const Template& one = template_named(schedule.template_name);
  if (!has_dynamic_variables(problem.group)) return one.lower(problem, schedule.knobs, memory);
  const Bricks bricks = Bricks::of(problem, one).value();
  return bricks.lower(memory, [&] { return one.lower(bricks.problem(), schedule.knobs, memory); });
}

Steps with_totals_afterwards(const Problem& problem, const Schedule& schedule, Memory& memory) {
  const ir::Totals& totals = *problem.group.totals;
  for (const ir::TensorId id : totals.handed) memory.add_tensor(id, problem.program.tensors[id].type);
  Steps steps = steps_of(problem, schedule, memory);
  const Problem afterwards{problem.program, totals.group, problem.target, problem.allow_tf32};
  std::ranges::move(default_steps(afterwards, {}, memory), std::back_inserter(steps));
  return steps;
}

}  // namespace

std::vector<Schedule> candidate_schedules(const Problem& problem, const Schedule& request) {
  const Template* wanted = request.template_name.empty() ? nullptr : &template_named(request.template_name);
  std::vector<Schedule> schedules;
  for (const Template* one : kTemplates) {
    const bool is_needless_fallback =
        one == &kMap && !schedules.empty() && schedules.back().template_name != kTotals.name;
    // Emulated tensor cores take a driver many seconds to compile, so they run only when they are asked for.
    const bool is_emulated = (one == &kContraction || one == &kDiagonal) && problem.target.backend == Backend::opencl;
    if (wanted != nullptr ? one != wanted : is_needless_fallback || is_emulated) continue;
    std::optional<std::vector<Knobs>> candidates = candidates_of(*one, problem, request.knobs);
    if (!candidates && one == wanted) refuse("the {} template cannot compute {}", one->name, result_name(problem));
    for (Knobs& knobs : std::move(candidates).value_or(std::vector<Knobs>()))
      schedules.push_back({std::string(one->name), std::move(knobs)});
  }
  if (schedules.empty()) refuse("no schedule for {} has {}", result_name(problem), to_string(request.knobs));
  return schedules;
}

Steps default_steps(const Problem& problem, const Schedule& request, Memory& memory) {
  return steps_of(problem, candidate_schedules(problem, request).front(), memory);
}

double most_points(const ir::Group& group, const Schedule& schedule) {
  const Template& one = template_named(schedule.template_name);
  return one.most_points != nullptr ? one.most_points(group) : std::numeric_limits<double>::infinity();
}

bool makes_totals(const Schedule& schedule) { return template_named(schedule.template_name).makes_totals; }

Steps lower(const Problem& problem, const Schedule& schedule, const std::string& name, Memory& memory) {
  const bool has_second_pass = problem.group.totals && !makes_totals(schedule);
  Steps steps =
      has_second_pass ? with_totals_afterwards(problem, schedule, memory) : steps_of(problem, schedule, memory);
  const bool rough_math = problem.target.is_simt() && tolerates_rough_math(problem.group);
  int number = 0;
  for (kir::Kernel& kernel : steps) {
    kernel.name = steps.size() == 1 ? name : fmt::format("{}_pass{}", name, ++number);
    kernel.comment = fmt::format("{}: {}\n{} of {}{}\n{}", schedule.template_name, to_string(schedule.knobs),
                                 counted(kernel.grid.groups, "work-group"), counted(kernel.grid.threads, "thread"),
                                 kernel.bricks == 1 ? "" : " for each brick", kernel.comment);
    kernel.rough_math = rough_math;
    kir::verify(kernel);
  }
  return steps;
}

}  // namespace kiln::templates
