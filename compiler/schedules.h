#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/group.h"
#include "kiln/spec.hpp"
#include "templates/template.h"

namespace kiln::compiler {

/// The complete schedules that one group may have.
struct Choice {
  std::vector<Schedule> candidates;  ///< The first is the one to use.
  std::string origin;                ///< Why it is first.
};

/// For each group, what the templates offer within the settings that the spec fixes. Refuses a knob or a template that
/// no group has.
std::vector<Choice> choose_schedules(const Spec& spec, const ir::FusedProgram& fused, const Target& target);

templates::Problem problem_of(const Spec& spec, const ir::FusedProgram& fused, std::size_t group, const Target& target);

/// The settings of both, with those of `top` where they differ.
inline Schedule overlay(const Schedule& base, Schedule top) {
  if (top.template_name.empty()) top.template_name = base.template_name;
  top.knobs.insert_range(base.knobs);
  return top;
}

/// The spec with these schedules, one for each group, in place of all that it fixes.
inline Spec scheduled(Spec spec, std::vector<Schedule> schedules) {
  spec.schedule = {};
  spec.group_schedules = std::move(schedules);
  return spec;
}

}  // namespace kiln::compiler
