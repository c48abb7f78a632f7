#pragma once

#include <string>
#include <vector>

#include "templates/template.h"

namespace kiln::templates {

/// Complete schedules that keep what `request` fixes, from every template that matches; the default is the first.
/// Refuses a request that no template can meet.
std::vector<Schedule> candidate_schedules(const Problem& problem, const Schedule& request);

/// For a template that leaves a part of its work to the others: the steps of that part under the first schedule
/// that keeps `request`.
Steps default_steps(const Problem& problem, const Schedule& request, Memory& memory);

/// The most points at which a schedule computes anything. Infinite if it computes all that the group spells out.
double most_points(const ir::Group& group, const Schedule& schedule);

/// Whether a schedule makes a group's totals in the same pass, and not afterwards.
bool makes_totals(const Schedule& schedule);

/// The steps of one group under a complete schedule. Its kernels are verified, and their names start with `name`.
Steps lower(const Problem& problem, const Schedule& schedule, const std::string& name, Memory& memory);

}  // namespace kiln::templates
