#pragma once

#include "ir/group.h"

namespace kiln::templates::blocked {

/// The same group, with sums of products of small integers computed in the narrowest real type that holds every partial
/// sum exactly. A CPU multiplies and adds reals several times as fast as it does 64-bit integers.
ir::Group in_exact_reals(ir::Group group, bool has_f64);

}  // namespace kiln::templates::blocked
