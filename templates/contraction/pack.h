#pragma once

#include "templates/contraction/tile_space.h"

namespace kiln::templates::contraction {

/// Appends the steps that write every panel of the right operand to the workspace, each as local memory will hold it,
/// and returns where they lie.
WorkspaceArgument pack_right_operand(const Problem& problem, const TileSpace& space, Memory& memory, Steps& steps);

}  // namespace kiln::templates::contraction
