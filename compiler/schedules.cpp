#include "compiler/schedules.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/error.h"
#include "support/names.h"
#include "templates/schedule.h"

namespace kiln::compiler {
namespace {

using Names = std::set<std::string>;

void require(const std::string& name, const Names& offered, std::string_view kind) {
  if (offered.contains(name)) return;
  const std::vector<std::string> known(offered.begin(), offered.end());
  refuse("no group has the {0} {1}{2}\nthe {0}s here are {3}", kind, name, suggestion(name, known),
         fmt::join(known, ", "));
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
    refuse("the schedule is a list of {}, but the program has {} groups", own.size(), fused.groups.size());
  }
  std::vector<Choice> choices;
  std::vector<Schedule> requests;
  Names knobs;
  Names templates;
  for (std::size_t group = 0; group < fused.groups.size(); ++group) {
    const templates::Problem problem = problem_of(spec, fused, group, target);
    // A template that is named for the whole program is asked only of the groups that it matches.
    Schedule shared{.knobs = spec.schedule.knobs};
    if (!spec.schedule.template_name.empty()) {
      for (const Schedule& offer : templates::candidate_schedules(problem, {})) {
        templates.insert(offer.template_name);
        if (offer.template_name == spec.schedule.template_name) shared.template_name = offer.template_name;
      }
    }
    const Schedule& request = requests.emplace_back(own.empty() ? shared : overlay(shared, own[group]));
    choices.push_back({templates::candidate_schedules(problem, request), request == Schedule{} ? "default" : "spec"});
    for (const auto& [knob, value] : choices.back().candidates.front().knobs) knobs.insert(knob);
  }
  if (!spec.schedule.template_name.empty()) require(spec.schedule.template_name, templates, "template");
  for (const Schedule& request : requests) {
    for (const auto& [knob, value] : request.knobs) require(knob, knobs, "knob");
  }
  return choices;
}

}  // namespace kiln::compiler
