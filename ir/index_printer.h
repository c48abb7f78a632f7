#pragma once

#include <functional>
#include <string>

#include "ir/index.h"

namespace kiln::ir {

/// Says how to write a variable, for a printer that must tell apart those with one name.
using VariableNamer = std::function<std::string(const Variable&)>;

std::string to_string(const Index& index, const VariableNamer& name);
std::string to_string(const Condition& condition, const VariableNamer& name);

}  // namespace kiln::ir
