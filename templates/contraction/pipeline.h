#pragma once

#include <optional>

#include "templates/contraction/tile_space.h"

namespace kiln::templates::contraction {

/// The kernel that multiplies: as many work-groups as are resident at once, each of which takes job after job.
/// `split` is the variable by which the stores of `problem` know the splits of a sum apart.
kir::Kernel product_kernel(const Problem& problem, const Memory& memory, const TileSpace& space,
                           std::optional<WorkspaceArgument> packed);

}  // namespace kiln::templates::contraction
