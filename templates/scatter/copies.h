#pragma once

#include <vector>

#include "templates/scatter/keys.h"
#include "templates/template.h"

namespace kiln::templates::scatter {

/// A CPU's way to compute a group. The terms are cut into chunks, each with its own copy of the bins in the workspace,
/// and a last kernel merges the copies in order. Where bins are too many to copy often, they are also cut into shares:
/// several threads then read the keys of one chunk, and each takes the terms of its share.
Steps add_to_copies(const Problem& problem, const std::vector<Scatter>& scatters, const Knobs& knobs, Memory& memory);

}  // namespace kiln::templates::scatter
