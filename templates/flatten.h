#pragma once

#include "ir/group.h"

namespace kiln::templates {

/// Makes one variable of a dynamic one and the one outside it in memory, wherever all of a group treats the two as one,
/// as a norm does height and width. The tensors that they subscript are given the shapes to match. A `Survey` merges
/// only constant extents, and each that stays dynamic has its own edge and its own alignment.
void flatten_dynamic_axes(ir::Group& group, ir::Program& program);

}  // namespace kiln::templates
