#include "compiler/schedules.h"

#include <fmt/format.h>

#include <set>

#include "support/error.h"
#include "support/names.h"
#include "templates/schedule.h"

namespace kiln::compiler {
namespace {

void require_knobs(const Schedule& request, const std::set<std::string>& offered) {
  for (const auto& [knob, value] : request.knobs) {
    if (offered.contains(knob)) continue;
    const std::vector<std::string> known(offered.begin(), offered.end());
    refuse("no group has the knob {}{}\nthe knobs here are {}", knob, suggestion(knob, known), fmt::join(known, ", "));
  }
}

/// What the spec fixes for each group. A template that is named for them all is asked only of those that it can
/// compute.
std::vector<Schedule> requests_of(const Spec& spec, const ir::FusedProgram& fused, const Target& target) {
  std::vector<Schedule> requests(fused.groups.size(), spec.schedule);
  std::size_t refusals = 0;
  for (std::size_t group = 0; group < requests.size(); ++group) {
    Schedule& request = requests[group];
    try {
      if (!request.template_name.empty())
        templates::candidate_schedules(problem_of(spec, fused, group, target), {request.template_name});
    } catch (const UserError&) {
      if (++refusals == requests.size()) throw;
      request.template_name.clear();
    }
    if (!spec.group_schedules.empty()) request = overlay(request, spec.group_schedules[group]);
  }
  return requests;
}

}  // namespace

templates::Problem problem_of(const Spec& spec, const ir::FusedProgram& fused, std::size_t group,
                              const Target& target) {
  return {fused.program, fused.groups[group], target, spec.precision == Precision::tf32};
}

std::vector<Choice> choose_schedules(const Spec& spec, const ir::FusedProgram& fused, const Target& target) {
  if (fused.groups.empty()) return {};
  const std::vector<Schedule>& own = spec.group_schedules;
  if (!own.empty() && own.size() != fused.groups.size()) {
    refuse("the schedule is a list of {}, but the program has {}", own.size(), counted(fused.groups.size(), "group"));
  }
  const std::vector<Schedule> requests = requests_of(spec, fused, target);
  std::vector<Choice> choices;
  std::set<std::string> knobs;
  for (std::size_t group = 0; group < requests.size(); ++group) {
    choices.push_back({templates::candidate_schedules(problem_of(spec, fused, group, target), requests[group]),
                       requests[group] == Schedule{} ? "default" : "spec"});
    for (const auto& [knob, value] : choices.back().candidates.front().knobs) knobs.insert(knob);
  }
  for (const Schedule& request : requests) require_knobs(request, knobs);
  return choices;
}

}  // namespace kiln::compiler
