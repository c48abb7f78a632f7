#pragma once

#include "templates/rows.h"

namespace kiln::templates {

/// The kernels for `Exchange::grid`: teams of work-groups that are all resident, each of which loops over rows.
Steps resident_grid(const Rows& rows);

}  // namespace kiln::templates
