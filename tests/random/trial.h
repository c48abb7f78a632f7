#pragma once

#include <string>

#include "kiln/kiln.hpp"
#include "tests/random/writer.h"

namespace kiln::random {

/// Asks for a template wherever it can compute a group, and says whether it can any.
bool ask_for_template(const std::string& name, Spec& spec, const Device& device);

/// Gives each group one of the schedules that the templates offer, often with a knob forced to an unlikely value.
void choose_schedules(Choices& choices, Spec& spec, const Device& device);

/// Runs a program on the data of `seed`, in tensors that are poisoned and fenced, and compares every byte of them with
/// what the reference says. It returns the first difference, or nothing.
std::string find_difference(const Case& tested, std::uint64_t seed, const Device& device);

}  // namespace kiln::random
