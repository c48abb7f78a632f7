#pragma once

#include "ir/group.h"

namespace kiln::templates {

/// Whether the error that `kir::Kernel::rough_math` allows can move nothing that the group stores by more than 1 ulp.
/// That needs 16-bit results, and no cancellation, comparison or other function on the way to them.
bool tolerates_rough_math(const ir::Group& group);

}  // namespace kiln::templates
