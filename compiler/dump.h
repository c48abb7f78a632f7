#pragma once

#include <vector>

#include "kiln/inspect.hpp"
#include "plan/plan.h"

namespace kiln::compiler {

std::string file_name(const Plan& plan, std::string_view extension);

/// A plan's code and launches, and a spec that replays it.
std::vector<EmittedFile> files_of(const Spec& spec, const Plan& plan);

/// Writes those files to a folder of their own in KILN_DUMP_DIR, if that is set.
void dump_if_asked(const Spec& spec, const Plan& plan);

}  // namespace kiln::compiler
