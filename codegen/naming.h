#pragma once

#include <string>
#include <vector>

#include "ir/kernel.h"

namespace kiln::codegen {

/// For each value, a word for what it is: its own name if it has one, or else one for its part in the kernel, such as
/// `x_at` for a position in `x`. It is empty for the integers that have no such part.
std::vector<std::string> suggest_names(const kir::Kernel& kernel);

}  // namespace kiln::codegen
